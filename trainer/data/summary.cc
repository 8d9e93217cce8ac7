#include "trainer/data/summary.h"

#include <algorithm>
#include <filesystem>
#include <set>
#include <unordered_map>

#include "base/file_system.h"
#include "base/log.h"
#include "base/text.h"
#include "trainer/data/examples.h"

namespace lockstep::data {
namespace {

constexpr size_t kMostLabels = 1'000'000;

using TokenCounts = std::unordered_map<std::string, int64_t>;

/// Calls `visit` on each row of the file that `field` names, and returns their fingerprint.
uint64_t scan(const config::LoadedJob& config, const std::string& field, const std::string& path,
              const std::function<void(ExampleReader&)>& visit) {
  if (!local_file_system().exists(path)) {
    throw config.origins.error(field, fmt::format("{} does not exist", path));
  }
  if (!std::filesystem::is_regular_file(path)) {
    throw config.origins.error(
        field, path + " is not a regular file, which it must be to be read more than once");
  }
  ExampleReader reader(config.job.data(), path, Labels::kRequired);
  if (!reader.next()) throw error_at(path, 1, "there is a header, but no row of data");
  uint64_t fingerprint = 0;
  do {
    visit(reader);
    fingerprint = reader.fingerprint(fingerprint);
  } while (reader.next());
  return fingerprint;
}

/// The most frequent tokens come first, which keeps a table's hot rows together.
Summary::Vocabulary make_vocabulary(const TokenCounts& counts, int64_t min_count) {
  std::vector<std::pair<int64_t, std::string_view>> ranked;
  for (const auto& [token, count] : counts) {
    if (count >= min_count) ranked.emplace_back(-count, token);
  }
  std::ranges::sort(ranked);
  Summary::Vocabulary vocabulary;
  for (const auto& [rank, token] : ranked) vocabulary.add_token(std::string(token));
  return vocabulary;
}

}  // namespace

Summary summarize(const config::LoadedJob& config) {
  const config::Data& settings = config.job.data();
  const int features = settings.feature_size();
  Summary summary;
  std::set<std::string, std::less<>> labels;
  std::vector<TokenCounts> counts(features);
  std::vector<bool> has_content(features);
  summary.set_fingerprint(scan(config, "data.train", settings.train(), [&](ExampleReader& row) {
    summary.set_examples(summary.examples() + 1);
    if (!labels.contains(row.label())) labels.emplace(row.label());
    if (labels.size() > kMostLabels) {
      throw error_at(settings.train(), row.line(), fmt::format("more than {} labels", kMostLabels));
    }
    for (int i = 0; i < features; ++i) {
      if (!row.is_empty(i)) has_content[i] = true;
      if (settings.feature(i).text().has_buckets()) continue;
      for (const std::string& token : row.tokens(i)) ++counts[i][token];
    }
  }));

  if (labels.size() < 2) {
    log::warn("every row of {} has the label {}, so there is nothing to learn", settings.train(),
              quote(*labels.begin()));
  }
  for (const std::string& label : labels) summary.add_label(label);
  for (int i = 0; i < features; ++i) {
    const config::Text& text = settings.feature(i).text();
    const std::string path = fmt::format("data.feature[{}]", i);
    if (!has_content[i])
      throw config.origins.error(path, "is empty in every row of " + settings.train());
    *summary.add_vocabulary() = make_vocabulary(counts[i], text.min_count());
    if (!text.has_buckets() && summary.vocabulary(i).token().empty()) {
      throw config.origins.error(path + ".text.min_count", "no token occurs that often");
    }
  }
  if (settings.has_valid()) {
    summary.set_valid_fingerprint(
        scan(config, "data.valid", settings.valid(), [](ExampleReader&) {}));
  }
  return summary;
}

int64_t id_count(const config::Data& settings, const Summary& summary, int feature) {
  const config::Text& text = settings.feature(feature).text();
  return text.has_buckets() ? text.buckets() : summary.vocabulary(feature).token_size() + 1;
}

}  // namespace lockstep::data
