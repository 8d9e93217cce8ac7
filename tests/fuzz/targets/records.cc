#include <algorithm>
#include <cmath>

#include "tests/fuzz/targets/target.h"
#include "trainer/data/record.h"

namespace lockstep::fuzz {
namespace {

constexpr int32_t kBuckets = 7;

config::Job job_with_every_feature(bool decimal_comma) {
  return config::parse_job(R"(
      data {
        train: "unused"
        feature { name: "text" text { ngrams: 2 buckets: 7 } }
        feature { name: "ids" ids { columns: ["a", "b"] separator: "||" buckets: 7 } }
        feature { name: "one" numbers { transform: STANDARDIZE } }
        feature { name: "list" numbers { size: 3 transform: SIGNED_LOG1P } }
      }
      model { layer { linear {} } loss: SQUARED_ERROR }
      optimizer { sgd {} learning_rate: 1 })",
                           "job", {fmt::format("data.decimal_comma={}", decimal_comma)})
      .job;
}

/// Lines are the cells of one row, and tabs separate the values of a cell.
void encode_row(const config::Job& job, std::string_view input) {
  data::Summary summary;
  for (int i = 0; i < job.data().feature_size(); ++i) {
    summary.add_vocabulary();
    summary.add_statistics()->add_mean(1);
    summary.mutable_statistics(i)->add_deviation(1e-3);
  }
  const data::Schema schema(job, data::Labels::kRequired);
  data::Example example;
  for (const std::string& cell : sections(input, "\n"))
    example.row.cells.push_back(sections(cell, "\t"));
  example.row.cells.resize(schema.columns().size());
  schema.interpret(example);
  if (!example.row.problem.empty()) throw InputError("{}", example.row.problem);

  std::vector<int32_t> words;
  data::Encoder(schema, summary).encode(example, words);
  words.shrink_to_fit();
  const data::Batch batch = data::batch_of_records(job, {}, {words.data()}, Device::kCpu);
  for (const Tensor& feature : batch.features) {
    ensure(feature.dtype() == DType::kI32
               ? std::ranges::all_of(feature.to_vector<int32_t>(),
                                     [](int32_t id) { return id >= 0 && id < kBuckets; })
               : std::ranges::all_of(feature.to_vector<float>(),
                                     [](float x) { return std::isfinite(x); }),
           "ids are in their table, and numbers finite");
  }
}

}  // namespace

Target records_target() {
  const auto seeds = [] {
    return std::vector<std::string>{"1.5e3\nsome text\n7||8.0\nx\ty\n-3e38\n[1, NA, true]",
                                    "-2,5\n\n\n||\n+4\n1,5 2 3"};
  };
  const auto parse = [jobs = std::array{job_with_every_feature(false),
                                        job_with_every_feature(true)}](std::string_view input) {
    encode_row(jobs.at(input.starts_with('-') ? 1 : 0), input);
  };
  return {"records", seeds, parse};
}

}  // namespace lockstep::fuzz
