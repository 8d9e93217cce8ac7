#include "trainer/train/audit.h"

#include <algorithm>
#include <map>

#include "base/bytes.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/text.h"
#include "checkpoint/persistability.h"
#include "run/progress.h"
#include "trainer/kernels/digest.h"

namespace lockstep::job {
namespace {

using Opinions = std::vector<Opinion>;

bool is_unanimous(const Opinions& opinions, uint64_t Opinion::* question) {
  return std::ranges::count(opinions, opinions[0].*question, question) == std::ssize(opinions);
}

/// Empty also if there is no majority.
std::vector<int> outvoted_ranks(const Opinions& opinions, uint64_t Opinion::* question) {
  std::map<uint64_t, size_t> votes;
  for (const Opinion& opinion : opinions) ++votes[opinion.*question];
  const auto [winner, count] =
      *std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; });
  std::vector<int> ranks;
  for (int rank = 0; 2 * count > opinions.size() && rank < std::ssize(opinions); ++rank) {
    if (opinions[rank].*question != winner) ranks.push_back(rank);
  }
  return ranks;
}

Mismatch put_to_vote(const Opinions& opinions, uint64_t Opinion::* question, const char* what) {
  std::vector<int> ranks = outvoted_ranks(opinions, question);
  if (!ranks.empty()) return {std::move(ranks), fmt::format("other {} than the majority", what)};
  return {.finding = fmt::format("the ranks have different {}, and {}", what,
                                 opinions.size() == 2 ? "only a third could tell which is faulty"
                                                      : "no majority agrees")};
}

Opinions exchange_opinions(Group& group, const Opinion& mine) {
  return load_all<Opinion>(join(group.exchange(bytes_of(&mine, 1)), ""));
}

}  // namespace

std::optional<Mismatch> judge(const Opinions& opinions) {
  if (!is_unanimous(opinions, &Opinion::state))
    return put_to_vote(opinions, &Opinion::state, "weights or optimizer state");
  std::vector<int> wavering;
  for (int rank = 0; rank < std::ssize(opinions); ++rank) {
    if (opinions[rank].lane != opinions[rank].lane_again) wavering.push_back(rank);
  }
  if (wavering.size() == opinions.size()) {
    return Mismatch{.finding =
                        "two runs of one lane on one rank gave different gradients. Unless the "
                        "hardware is faulty, a custom op or engine is not deterministic"};
  }
  if (wavering.empty() && is_unanimous(opinions, &Opinion::lane)) return std::nullopt;
  Mismatch mismatch = put_to_vote(opinions, &Opinion::lane, "gradients for one lane");
  if (!mismatch.faulty_ranks.empty() || wavering.empty()) return mismatch;
  return Mismatch{wavering, "different gradients in two runs of one lane"};
}

std::vector<double> SlownessWatch::add(const std::vector<double>& seconds) {
  constexpr int kTimesInARow = 10;
  constexpr double kLeastSlowdown = 1.25;
  constexpr double kLeastDelay = 1e-3;
  streaks_.resize(seconds.size());
  std::vector<double> sorted = seconds;
  std::ranges::sort(sorted);
  // For a rank that is slower than it, this is the others' median.
  const double usual = sorted[(sorted.size() - 1) / 2];
  std::vector<double> slowdowns;
  for (size_t rank = 0; rank < seconds.size(); ++rank) {
    Streak& streak = streaks_[rank];
    const double slowdown = seconds[rank] / usual;
    if (slowdown < kLeastSlowdown || seconds[rank] - usual < kLeastDelay) {
      streak = {};
    } else {
      streak = {streak.length + 1,
                streak.length == 0 ? slowdown : std::min(slowdown, streak.least_slowdown)};
    }
    slowdowns.push_back(streak.length >= kTimesInARow ? streak.least_slowdown : 0);
  }
  return slowdowns;
}

Auditor::Auditor(comm::World& world, const Hardware& hardware, TrainingState& state,
                 int64_t interval)
    : world_(world),
      device_(hardware.device),
      state_(state),
      interval_(interval),
      has_named_slow_(world.size()) {
  if (const std::string mix = describe_mixed_hardware(world, hardware); !mix.empty()) {
    throw SharedError(InputError(
        "{}, so every audit would fail. Use hosts of one kind, or leave train.audit_every out",
        mix));
  }
  if (const std::string& key = state.learner().state_changed_by_lanes(); !key.empty()) {
    throw SharedError(
        InputError("the model changes {} as it runs, so an audit would change the run's bits; "
                   "leave train.audit_every out",
                   quote(key)));
  }
}

bool Auditor::is_due() const {
  const int64_t step = state_.learner().steps_done();
  return step > 0 && step % interval_ == 0;
}

uint64_t Auditor::hash_state(Scope scope) const {
  // About a microsecond for each step of the interval.
  const size_t slice = (size_t{16} << 10) * std::min<int64_t>(interval_, 1 << 20);
  const auto turn = static_cast<size_t>(state_.learner().steps_done() / interval_);
  const Tensors& tables = state_.learner().tables();
  MemoryParts parts;
  for (const auto& [key, tensor, trainable] : state_.device_state()) {
    if (!checkpoint::is_persistable(tensor.name()) ||
        state_.learner().model().sharded_table_of(key) != nullptr)
      continue;
    std::span<const std::byte> bytes = tensor.bytes();
    // So are a table's moments and averages.
    const bool is_as_long_as_a_table = std::ranges::count(tables, tensor.rows(), &Tensor::rows) > 0;
    if (scope == Scope::kSlicesOfTables && is_as_long_as_a_table && bytes.size() > slice) {
      bytes = bytes.subspan(turn % ((bytes.size() + slice - 1) / slice) * slice);
      bytes = bytes.first(std::min(slice, bytes.size()));
    }
    parts.push_back(bytes);
  }
  const uint64_t on_device = digest(device_, parts);
  if (scope != Scope::kAll) return on_device;
  Hasher hasher;
  for (const checkpoint::Buffer& best : state_.best().weights()) {
    if (!best.split)
      best.for_each_chunk([&](Range /*rows*/, std::string_view bytes) { hasher.add(bytes); });
  }
  return hash_combine(on_device, hasher.digest());
}

std::optional<std::string> Auditor::audit(Scope scope) {
  const progress::PhaseScope phase(progress::Phase::kAuditing);
  TrainStep& learner = state_.learner();
  const int64_t lane = learner.steps_done() / interval_ % learner.lanes();
  Opinion mine{.state = hash_state(scope)};
  const TrainStep::Rehearsal first = learner.rehearse(world_, lane);
  mine.lane = mine.lane_again = first.hash;
  mine.lane_seconds = first.seconds;
  Opinions opinions = exchange_opinions(world_, mine);
  if (world_.size() == 1 || !is_unanimous(opinions, &Opinion::lane)) {
    mine.lane_again = learner.rehearse(world_, lane).hash;
    opinions = exchange_opinions(world_, mine);
  }
  const std::optional<Mismatch> mismatch = judge(opinions);
  if (!mismatch) {
    note_times(opinions);
    return std::nullopt;
  }

  progress::Board& board = progress::own_board();
  const std::vector<int>& faulty = mismatch->faulty_ranks;
  if (faulty.empty()) {
    board.audit_verdict = progress::AuditVerdict::kUndecided;
    return fmt::format("the audit after step {} has failed: {}", learner.steps_done(),
                       mismatch->finding);
  }
  if (std::ranges::count(faulty, world_.rank()) > 0)
    board.audit_verdict = progress::AuditVerdict::kFaulty;
  std::vector<std::string> names;
  for (const int rank : faulty) names.push_back(name_of(rank));
  return fmt::format("{} failed the audit after step {}, with {}", join(names, " and "),
                     learner.steps_done(), mismatch->finding);
}

void Auditor::note_times(const Opinions& opinions) {
  std::vector<double> seconds;
  for (const Opinion& opinion : opinions) seconds.push_back(opinion.lane_seconds);
  const std::vector<double> slowdowns = slowness_.add(seconds);
  progress::own_board().slowdown = slowdowns[world_.rank()];
  for (int rank = 0; rank < world_.size(); ++rank) {
    if (slowdowns[rank] == 0 || has_named_slow_[rank]) continue;
    has_named_slow_[rank] = true;
    log::warn(
        "{} is always slow: in each of the last audits, a lane took it at least {:.1f} times "
        "as long as the others",
        name_of(rank), slowdowns[rank]);
  }
}

std::string Auditor::name_of(int rank) const {
  return fmt::format("rank {} on {}", rank, world_.hosts()[rank]);
}

}  // namespace lockstep::job
