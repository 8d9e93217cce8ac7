#pragma once

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "tests/e2e/job_test.h"

namespace lockstep {

/// For a suite that replaces job.pbtxt by another kind of model.
class ModelKindTest : public JobTest {
 protected:
  /// Stops after each of `steps` in turn, in both modes, and compares with a run that never
  /// stopped. Fusions let the modes' losses differ by `rounding`.
  void expect_exact_resumes(const Words& job, const std::vector<int>& steps,
                            float rounding = 1e-4F) const {
    for (const std::string mode : {"EAGER", "STATIC"}) {
      const Words in_mode = with(job, "train.mode=" + mode);
      ASSERT_THAT(train("calm" + mode, in_mode), Succeeds());
      for (const int step : steps) {
        ASSERT_THAT(train(mode, with(in_mode, fmt::format("--stop_at_step={}", step))),
                    ExitsWith(75, ""));
      }
      ASSERT_THAT(train(mode, in_mode), Succeeds());
      expect_identical(mode, "calm" + mode);
    }
    EXPECT_THAT(logged("STATIC", "train", "loss"),
                Near(logged("EAGER", "train", "loss"), rounding));
  }

  /// With four lanes: on 1 to 4 ranks, and moved from 4 to 3, 1 and 2.
  void expect_same_bits_on_any_ranks(const Words& job) const {
    const Words laned = with(job, "train.lanes=4");
    for (const int ranks : {1, 2, 3, 4}) {
      ASSERT_THAT(train(std::to_string(ranks), laned, ranks), Succeeds());
      expect_identical(std::to_string(ranks), "1");
    }
    for (const auto& [ranks, step] : {std::pair{4, 2}, {3, 5}, {1, 7}}) {
      ASSERT_THAT(train("moved", with(laned, fmt::format("--stop_at_step={}", step)), ranks),
                  ExitsWith(75, ""));
    }
    ASSERT_THAT(train("moved", laned, 2), Succeeds());
    expect_identical("moved", "1");
  }

  /// Two GPU ranks against one CPU rank, in both modes.
  void expect_the_cpus_losses(const Words& job) const {
    ASSERT_THAT(train("cpu", with(job, "--device=cpu")), ExitsWith(0, "1 x CPU"));
    for (const std::string mode : {"EAGER", "STATIC"}) {
      ASSERT_THAT(train(mode, with(job, "train.mode=" + mode), 2),
                  AllOf(Succeeds(), Not(ExitsWith(0, "x CPU"))));
      for (const char* split : {"train", "valid"})
        EXPECT_THAT(logged(mode, split, "loss"), Near(logged("cpu", split, "loss"), 1e-4F)) << mode;
    }
  }

  Outcome infer(const std::string& command, const std::string& run, const std::string& input,
                const Words& more = {}) const {
    Words words = {program("trainer"), command, "--model",  path(run),
                   "--input",          input,   "--device", std::string(to_string(device()))};
    words.insert(words.end(), more.begin(), more.end());
    return Running({words}).finish();
  }

  static std::vector<nlohmann::json> lines_of(const Outcome& outcome) {
    EXPECT_THAT(outcome, Succeeds());
    std::vector<nlohmann::json> lines;
    for (const std::string& line : split_list(outcome.out, '\n'))
      lines.push_back(nlohmann::json::parse(line));
    return lines;
  }

  /// `trainer eval` must report what the run did.
  void expect_eval_agrees(const std::string& run, const std::string& input) const {
    nlohmann::json report = lines_of(infer("eval", run, input)).at(0);
    for (const char* remark : {"positive_label", "unknown_words"}) report.erase(remark);
    ASSERT_EQ(report.size(), status(run).metrics.size() + 2);
    for (const auto& [name, value] : status(run).metrics) {
      EXPECT_NEAR(report.at(name).get<double>(), value, 1e-6 * value) << name;
    }
  }

  static Words with(Words words, const std::string& more) {
    words.push_back(more);
    return words;
  }
};

}  // namespace lockstep
