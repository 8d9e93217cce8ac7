#include "trainer/infer/tallies.h"

#include <vector>

#include "base/bytes.h"
#include "base/text.h"

namespace lockstep::job {
namespace {

double ratio(int64_t part, int64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace

Tally& Tally::operator+=(const Tally& more) {
  actual += more.actual;
  predicted += more.predicted;
  correct += more.correct;
  return *this;
}

double Tally::precision() const { return ratio(correct, predicted); }
double Tally::recall() const { return ratio(correct, actual); }
double Tally::f1() const { return ratio(2 * correct, actual + predicted); }

Tally total_of(const Tallies& tallies) {
  Tally total;
  for (const auto& [label, tally] : tallies) total += tally;
  return total;
}

double macro_f1(const Tallies& tallies) {
  double sum = 0;
  for (const auto& [label, tally] : tallies) sum += tally.f1();
  return tallies.empty() ? 0 : sum / static_cast<double>(tallies.size());
}

void sum_over_ranks(Group& group, Tallies& tallies) {
  struct Entry {
    int64_t label;
    Tally tally;
  };
  std::vector<Entry> mine;
  for (const auto& [label, tally] : std::exchange(tallies, {})) mine.push_back({label, tally});
  for (const Entry& entry : load_all<Entry>(join(group.exchange(bytes_of(mine)), ""))) {
    tallies[static_cast<int32_t>(entry.label)] += entry.tally;
  }
}

}  // namespace lockstep::job
