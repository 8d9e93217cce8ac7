#include "base/group.h"

#include <algorithm>

namespace lockstep {
namespace {

class SoloGroup final : public Group {
 public:
  int rank() const override { return 0; }
  int size() const override { return 1; }
  std::vector<std::string> exchange(std::string_view message) override {
    return {std::string(message)};
  }
};

}  // namespace

std::string Group::all_to_all(std::string_view messages) {
  const size_t each = messages.size() / size();
  std::string mine;
  for (const std::string& of_peer : exchange(messages)) mine.append(of_peer, rank() * each, each);
  return mine;
}

std::vector<std::string> Group::gather(const std::function<std::string()>& work) {
  // A message is the result or the error's text, and then the exit code in one byte.
  std::string mine;
  try {
    mine = work() + static_cast<char>(ExitCode::kFinished);
  } catch (const std::exception& exception) {
    const Error error = to_error(exception);
    note_own_error(error.what());
    mine = std::string(error.what()) + static_cast<char>(error.code());
  }
  std::vector<std::string> results = exchange(mine);
  const bool unanimous = std::ranges::count(results, mine) == size();
  for (int peer = 0; peer < size(); ++peer) {
    std::string& text = results[peer];
    const auto code = static_cast<ExitCode>(text.back());
    text.pop_back();
    if (code == ExitCode::kFinished) continue;
    const bool name_rank = !unanimous && peer != 0;
    throw SharedError(Error(code, name_rank ? fmt::format("rank {}: {}", peer, text) : text));
  }
  return results;
}

void Group::together(const std::function<void()>& work) {
  gather([&] {
    work();
    return std::string();
  });
}

std::string Group::from_leader(const std::function<std::string()>& work) {
  return gather([&] { return is_leader() ? work() : std::string(); }).front();
}

void Group::on_leader(const std::function<void()>& work) {
  together([&] {
    if (is_leader()) work();
  });
}

bool Group::leader_says(const std::function<bool()>& question) {
  return from_leader([&] { return question() ? "yes" : "no"; }) == "yes";
}

Group& solo_group() {
  static SoloGroup instance;
  return instance;
}

}  // namespace lockstep
