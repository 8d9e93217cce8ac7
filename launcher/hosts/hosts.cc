#include "launcher/hosts/hosts.h"

#include <algorithm>
#include <cctype>
#include <sstream>

#include "base/error.h"
#include "base/file_system.h"
#include "base/text.h"

namespace lockstep::launcher {
namespace {

int parse_count(std::string_view text) {
  constexpr int64_t kLargestCount = 65536;
  const int64_t count = parse_integer(text).value_or(0);
  if (count < 1 || count > kLargestCount) {
    throw InputError("{} is not a count from 1 to {}", quote(text), kLargestCount);
  }
  return static_cast<int>(count);
}

/// The name goes to mpirun and ssh, which must not take it for an option or a list.
bool is_host_name(std::string_view name) {
  return !name.empty() && name[0] != '-' && std::ranges::all_of(name, [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '.' || letter == '-' || letter == '_';
  });
}

std::optional<Host> parse_host_line(const std::string& line) {
  constexpr std::string_view kSlots = "slots=";
  std::istringstream words(line.substr(0, line.find('#')));
  std::string word;
  if (!(words >> word)) return std::nullopt;
  const size_t colon = word.find(':');
  Host host{word.substr(0, colon)};
  if (!is_host_name(host.name)) throw InputError("{} is not a host name", quote(host.name));
  if (colon != std::string::npos) host.slots = parse_count(word.substr(colon + 1));
  while (words >> word) {
    if (!word.starts_with(kSlots)) throw InputError("expected slots=N, not {}", quote(word));
    host.slots = parse_count(word.substr(kSlots.size()));
  }
  return host;
}

}  // namespace

int total_slots(const Hosts& hosts) {
  int total = 0;
  for (const Host& host : hosts) total += host.slots;
  return total;
}

std::string describe(const Hosts& placement) {
  std::vector<std::string> parts;
  for (const Host& host : placement) parts.push_back(fmt::format("{} ({})", host.name, host.slots));
  return fmt::format("{} on {}", counted(total_slots(placement), "rank"), join(parts));
}

Hosts place(const Hosts& hosts, int ranks) {
  Hosts placement;
  for (const Host& host : hosts) {
    if (ranks == 0) break;
    ranks -= placement.emplace_back(Host{host.name, std::min(host.slots, ranks)}).slots;
  }
  return placement;
}

Hosts read_hostfile(const std::string& path) {
  Hosts hosts;
  int number = 0;
  try {
    std::istringstream lines(local_file_system().read(path));
    for (std::string line; ++number, std::getline(lines, line);) {
      const std::optional<Host> host = parse_host_line(line);
      if (!host) continue;
      if (const auto same = std::ranges::find(hosts, host->name, &Host::name);
          same != hosts.end()) {
        same->slots += host->slots;
      } else {
        hosts.push_back(*host);
      }
    }
  } catch (const Error& error) {
    if (number == 0) throw InputError("--hostfile: {}", error.what());
    throw InputError("{}:{}: {}", path, number, error.what());
  }
  if (hosts.empty()) throw InputError("{} lists no host", path);
  return hosts;
}

Hosts parse_allocation(const std::vector<std::string>& nodes, std::string_view tasks_per_node) {
  std::vector<int> counts;
  for (const std::string& run : split_list(tasks_per_node)) {
    const size_t open = run.find("(x");
    const int repeats =
        open == std::string::npos ? 1 : parse_count(run.substr(open + 2, run.size() - open - 3));
    counts.insert(counts.end(), repeats, parse_count(run.substr(0, open)));
  }
  if (counts.size() != nodes.size()) {
    throw InputError("SLURM_TASKS_PER_NODE is {}, which does not fit the allocation's {} nodes",
                     quote(tasks_per_node), nodes.size());
  }
  Hosts hosts;
  for (size_t i = 0; i < nodes.size(); ++i) hosts.push_back({nodes[i], counts[i]});
  return hosts;
}

}  // namespace lockstep::launcher
