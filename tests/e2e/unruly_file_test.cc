#include <fcntl.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "base/local_files.h"
#include "tests/e2e/model_kind_test.h"

namespace lockstep {

/// Files that are large, or change while they are in use.
class UnrulyFileTest : public ModelKindTest {
 protected:
  std::string cache_file(const std::string& run, const std::string& name) const {
    for (const std::string& entry : local_file_system().list(path(run + "/cache"))) {
      if (entry.starts_with("rows-") && !entry.ends_with(".lock")) {
        return path(fmt::format("{}/cache/{}/{}", run, entry, name));
      }
    }
    return "";
  }

  launcher::Command predictor(const std::string& model, const std::string& input) const {
    return {{program("trainer"), "predict", "--model", path(model), "--input", input, "--device",
             std::string(to_string(device()))}};
  }
};
ON_BOTH_DEVICES(UnrulyFileTest);

TEST_P(UnrulyFileTest, ACacheThatIsCutShortEndsTheAttemptAndTheNextHasTheCalmBits) {
  const Words endless = {"train.epochs=1000000", "optimizer.learning_rate=0.001"};
  for (const std::string file : {"train.records", "valid.index"}) {
    Running job(trainer(file, endless));
    wait_until("a checkpoint", [&] {
      return local_file_system().exists(path(file + "/checkpoints")) &&
             checkpoints(file).size() > 1;
    });
    std::filesystem::resize_file(cache_file(file, file), 0);
    EXPECT_THAT(job.finish(), ExitsWith(1, file + " is damaged, or has changed while in use"));

    const Words further =
        with(endless, fmt::format("--stop_at_step={}", logged(file, "train", "step").back() + 20));
    ASSERT_THAT(train(file, further), ExitsWith(75, "resumed from"));
    ASSERT_EQ(train("calm." + file, further).code, 75);
    EXPECT_EQ(logged(file, "train", "loss"), logged("calm." + file, "train", "loss"));
  }
}

TEST_P(UnrulyFileTest, AModelThatIsReplacedWhileItLoadsIsLoadedAgain) {
  ASSERT_THAT(train("a"), Succeeds());
  ASSERT_THAT(train("b", {"seed=5"}), Succeeds());
  const std::string expected = infer("predict", "b", path("valid.csv")).out;
  // A lease holds the reader up when it has the old manifest, and comes to open the graph.
  const FileDescriptor graph(::open(path("a/model/graph.pb").c_str(), O_RDONLY | O_CLOEXEC));
  if (::fcntl(graph.get(), F_SETSIG, SIGURG) != 0 ||
      ::fcntl(graph.get(), F_SETLEASE, F_WRLCK) != 0) {
    GTEST_SKIP() << "this file system has no leases";
  }
  Running reader(predictor("a", path("valid.csv")));
  wait_until("the reader", [&] { return ::fcntl(graph.get(), F_GETLEASE) != F_WRLCK; });
  std::filesystem::rename(path("a/model"), path("old"));
  std::filesystem::rename(path("b/model"), path("a/model"));
  ::fcntl(graph.get(), F_SETLEASE, F_UNLCK);
  EXPECT_EQ(reader.finish().out, expected);
}

TEST_P(UnrulyFileTest, PredictEndsAtAStopSignalWhileItWaitsForInput) {
  ASSERT_THAT(train("a"), Succeeds());
  ASSERT_EQ(::mkfifo(path("pipe").c_str(), 0600), 0);
  Running reader(predictor("a", path("pipe")));
  const std::ofstream writer(path("pipe"));
  reader.send(SIGTERM);
  EXPECT_THAT(reader.finish(), Not(Succeeds()));
}

TEST_P(UnrulyFileTest, LongRowsAreScoredAlikeEverywhere) {
  std::string rows = "text,label\n";
  for (int row = 0; row < 9; ++row) {
    for (int word = 0; word < 20'000; ++word)
      rows += fmt::format("hint{} ", (row + word / 15'000) % 3);
    rows += fmt::format(",class{}\n", row % 3);
  }
  const std::string input = write_file(path("long.csv"), rows);
  ASSERT_THAT(train("a", {"data.valid=" + input}), Succeeds());
  expect_eval_agrees("a", input);
  EXPECT_EQ(lines_of(infer("eval", "a", input)).at(0).at("examples"), 9);

  const std::string huge =
      write_file(path("huge.csv"), "text\nhint1\n" + std::string(1'000'001, '!') + "\nhint2\n");
  const auto skipped = lines_of(infer("predict", "a", huge, {"data.max_bad_rows=1"}));
  ASSERT_EQ(skipped.size(), 3);
  EXPECT_THAT(skipped[1].at("error").get<std::string>(), HasSubstr("huge.csv:3"));
  const auto cut = lines_of(infer("predict", "a", huge, {"data.feature[0].text.max_tokens=5"}));
  EXPECT_TRUE(cut.at(1).contains("label"));
  EXPECT_EQ(cut.at(2).at("label"), skipped[2].at("label"));
}

TEST_P(UnrulyFileTest, EvalNamesTheStepOfItsWeights) {
  const Outcome trained = train("a", {"train.best_metric=accuracy"});
  EXPECT_EQ(lines_of(infer("eval", "a", path("valid.csv"))).at(0).at("step"),
            lines_of(trained).at(0).at("best_step"));
}

TEST_P(UnrulyFileTest, ArgumentsThatWouldChangeNothingAreRefused) {
  ASSERT_THAT(train("a"), Succeeds());
  const std::string input = write_file(path("x.jsonl"), R"({"text": "hint1", "label": "class1"})");
  for (const std::string argument :
       {"data.valid=x.csv", "data.train=x.csv", "data.cache_dir=c", "data.delimiter=;",
        "data.value_first=true", "data.label=y", "data.max_bad_rows=-1"}) {
    EXPECT_THAT(infer("predict", "a", input, {argument}), ExitsWith(2, argument));
  }
  EXPECT_THAT(infer("eval", "a", input, {"--input", path("valid.csv")}), ExitsWith(2, "only once"));
  const std::string rows = write_file(path("rows.txt"), "__label__a x y\n__label__b x z\n");
  EXPECT_THAT(Running({{program("trainer"), "init", rows, "data.extra_cells=JOIN"}}).finish(),
              ExitsWith(2, "is read as FASTTEXT"));
}

}  // namespace lockstep
