#pragma once

#include "base/local_files.h"
#include "tests/support/checks.h"
#include "trainer/data/corpus.h"

namespace lockstep::data {

/// Takes a job's `data` block and its files through the cache.
class CorpusTest : public testing::Test {
 protected:
  using Ints = std::vector<int32_t>;
  using Floats = std::vector<float>;

  /// `valid` may be empty, for none.
  void load(const std::string& settings, std::string_view train, std::string_view valid = "",
            const std::string& loss = "CROSS_ENTROPY") {
    std::vector<std::string> overrides = {"data.train=" + write_file(scratch_ / "t.csv", train)};
    if (!valid.empty()) overrides.push_back("data.valid=" + write_file(scratch_ / "v.csv", valid));
    config_ = config::parse_job(
        fmt::format("seed: {} data {{ {} }} model {{ loss: {} layer {{ sequence_pool {{}} }} layer "
                    "{{ linear {{}} }} }} "
                    "optimizer {{ sgd {{}} learning_rate: 1 }} train {{ batch_size: 3 }}",
                    seed_, settings, loss),
        "job", overrides);
    const Corpus corpus(config_, Cache(scratch_ / "cache"), threads_);
    summary_ = corpus.summary();
    Splits splits = corpus.encode(summary_);
    train_ = std::make_unique<Dataset>(splits.train);
    valid_ = splits.valid ? std::make_unique<Dataset>(*splits.valid) : nullptr;
  }

  std::string load_error(const std::string& settings, std::string_view train,
                         const std::string& loss = "CROSS_ENTROPY") {
    return error_of([&] { load(settings, train, "", loss); });
  }

  static Batch all_of(const Dataset& rows) {
    std::vector<int64_t> examples;
    while (std::ssize(examples) < rows.size()) examples.push_back(std::ssize(examples));
    return rows.batch(examples, Device::kCpu);
  }
  Ints ids() const { return all_of(*train_).features[0].to_vector<int32_t>(); }
  Floats numbers() const { return all_of(*train_).features[0].to_vector<float>(); }

  /// Unless `options` say otherwise, its vocabulary has every token.
  static std::string text_feature(std::string options = "") {
    if (options.find("min_count") == std::string::npos &&
        options.find("buckets") == std::string::npos) {
      options += " min_count: 1";
    }
    return "label: 'y' feature { name: 'text' text {" + options + "} } ";
  }

  TemporaryDirectory scratch_;
  int seed_ = 1;
  int threads_ = 2;
  config::LoadedJob config_;
  Summary summary_;
  std::unique_ptr<Dataset> train_;
  std::unique_ptr<Dataset> valid_;
};

}  // namespace lockstep::data
