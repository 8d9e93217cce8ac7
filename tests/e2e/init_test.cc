#include <nlohmann/json.hpp>
#include <random>

#include "base/text.h"
#include "tests/e2e/job_test.h"

namespace lockstep {

class InitTest : public JobTest {
 protected:
  static Outcome run_trainer(Words arguments) {
    arguments.insert(arguments.begin(), program("trainer"));
    return Running({arguments}).finish();
  }

  /// Trains on the config that init prints for `file`, and returns the held-out `metric`.
  double init_and_train(const std::string& file, const std::string& metric,
                        Words flags = {}) const {
    flags.insert(flags.begin(), {"init", file});
    const Outcome config = run_trainer(flags);
    EXPECT_THAT(config, Succeeds());
    write_file(path("job.pbtxt"), config.out);
    const Outcome trained = train("a", {"--threads=1"});
    EXPECT_THAT(trained, Succeeds()) << config.out;
    return logged("a", "valid", metric).back();
  }

  int below(int limit) { return static_cast<int>(random_() % limit); }

 private:
  std::mt19937 random_{1};
};
INSTANTIATE_TEST_SUITE_P(, InitTest, testing::Values(Device::kCpu), [](auto&) { return "cpu"; });

TEST_P(InitTest, AMessyExportOfTextTrainsAndPredictsAsItIs) {
  std::string content = "v1,v2,,\r\n";
  for (int row = 0; row < 600; ++row) {
    const bool is_spam = row % 4 == 0;
    content += fmt::format("{},w{} {}{} \xA3{}{}\r\n", is_spam ? "spam" : "ham", below(50),
                           is_spam ? "win" : "home", below(5), below(9),
                           row % 40 == 3 ? ", so, on" : ",,");
  }
  const std::string file = write_file(path("messages.csv"), content);
  EXPECT_THAT(run_trainer({"init", file}), ExitsWith(2, "encoding"));
  EXPECT_GT(init_and_train(file, "accuracy", {"--encoding", "Windows-1252"}), 0.97);
  const Outcome predicted = run_trainer({"predict", "--model", path("a/model"), "--input", file});
  const Words lines = split_list(predicted.out, '\n');
  ASSERT_EQ(lines.size(), 600) << predicted.err;
  EXPECT_EQ(nlohmann::json::parse(lines[0])["label"], "spam");
}

TEST_P(InitTest, MixedColumnsPredictANumberInTheHundredThousands) {
  std::string content = "id\tnote\ttown\tarea\tprice\n";
  for (int row = 0; row < 1500; ++row) {
    const int town = below(5);
    const int area = 40 + below(100);
    const int has_view = below(2);
    content += fmt::format("{}\ta {} flat near w{} and w{}\tt{}\t{}\t{}\n", row,
                           has_view == 1 ? "bright" : "dark", below(30), below(30), town, area,
                           2000 * area + 30'000 * town + 60'000 * has_view);
  }
  // Without any one of the three columns, the error is at least 30,000.
  EXPECT_LT(init_and_train(write_file(path("flats.txt"), content), "rmse"), 10'000);
}

TEST_P(InitTest, ALabelThatStaysCloseToALargeMeanIsLearnt) {
  std::string content = "wear,year\n";
  for (int row = 0; row < 1000; ++row) {
    const int wear = below(100);
    content += fmt::format("{},{}\n", wear, 2012 - wear / 10.0);
  }
  // The label's deviation is 2.9.
  EXPECT_LT(init_and_train(write_file(path("cars.csv"), content), "rmse"), 0.3);
}

TEST_P(InitTest, AGermanSheetOfDatesAndMoneyIsLearntWithoutItsTotals) {
  std::string content = "Tag;Rabatt;Umsatz\n";
  for (int row = 0; row < 800; ++row) {
    const int day = 1 + below(28);
    const int discount = below(40);
    // February 2021 began on a Monday.
    const int thousands = (day % 7 == 6 ? 9 : 2) + discount / 10;
    content += fmt::format("{:02}/02/2021;{},5%;{}.{:03} €\n", day, discount, thousands,
                           discount % 10 * 100);
  }
  content += "Summe;;3.999.000 €\n";
  // Without the day the error is 2,400, and without the discount 1,100.
  const double error = init_and_train(write_file(path("umsatz.csv"), content), "rmse");
  EXPECT_LT(error, 300);
  EXPECT_GT(error, 0.1) << "the amounts are in thousands";
}

TEST_P(InitTest, RatingsWithoutAHeaderAreLearntFromTheirIds) {
  std::vector<int> tastes(120);
  for (int& taste : tastes) taste = below(3);
  std::string content;
  for (int row = 0; row < 2000; ++row) {
    const int user = below(70);
    const int item = 70 + below(50);
    content += fmt::format("{},{},{},{}\n", 5000 + user, item, 1'300'000'000 + below(9'000'000),
                           1 + tastes[user] + tastes[item]);
  }
  EXPECT_GT(init_and_train(write_file(path("seen.txt"), content), "accuracy"), 0.9);
}

TEST_P(InitTest, NestedKeysAreColumnsAndAWordForYesIsPositive) {
  std::string content;
  for (int row = 0; row < 300; ++row) {
    const bool leaves = below(2) == 1;
    content += fmt::format(R"({{"mail": {{"body": "we {} w{} w{}"}}, "case": {{"left": "{}"}}}})"
                           "\n",
                           leaves ? "quit" : "stay", below(30), below(30), leaves ? "ja" : "nein");
  }
  const std::string file = write_file(path("mails.jsonl"), content);
  EXPECT_THAT(run_trainer({"init", file}).out,
              AllOf(HasSubstr(R"(label: "case.left")"), HasSubstr(R"(positive_label: "ja")")));
  EXPECT_EQ(init_and_train(file, "accuracy"), 1);
}

TEST_P(InitTest, PlainTextMakesALanguageModel) {
  std::string content;
  for (int row = 0; row < 200; ++row) {
    for (int word = below(20), end = word + 6 + below(6); word < end; ++word) {
      content += fmt::format("w{} ", word % 20);
    }
    content += '\n';
  }
  EXPECT_LT(init_and_train(write_file(path("story.txt"), content), "perplexity"), 3);
}

TEST_P(InitTest, ThePrintedCommandsRunInAShell) {
  const std::string file = write_rows("it's $(x)\n*.csv", 60);
  const Outcome outcome =
      Running({{"bash", "-c",
                R"(cd "$1" && trainer init "$2" 2>said >'my job' && tail -n 2 said | bash -e)",
                "bash", path(""), file},
               {"PATH=" + program("") + ":/usr/bin:/bin"}})
          .finish();
  EXPECT_THAT(outcome, Succeeds());
  EXPECT_THAT(outcome.out, HasSubstr(R"("label":"class2")"));
}

TEST_P(InitTest, MistakesExitTwoWithAdviceAndNoConfig) {
  const std::string file = write_rows("rows.csv", 30);
  const std::vector<std::pair<Words, std::string>> cases = {
      {{"init"}, "init needs a data file"},
      {{"init", file, file}, "put a glob in quotes"},
      {{"init", path("none.csv")}, "No such file"},
      {{"init", file, "data.valid=" + path("none.csv")}, "none.csv: No such file"},
      {{"init", file, "--label", "lable"}, "did you mean \"label\"?"},
      {{"init", file, "--task", "regresion"}, "did you mean \"regression\"?"},
      {{"init", file, "data.valid=" + write_file(path("other.csv"), "a,b\n1,2\n")},
       "has no column"},
      {{"--config", write_file(path("empty.pbtxt"), "")}, "the file is empty"},
      {{"--config", path("job.pbtxt"), "--epochs", "3"}, "set as train.epochs=VALUE"},
      {{"--config", path("job.pbtxt"), "epochs=3"}, "did you mean \"train.epochs\"?"},
      {{"init", file, "--run_dir", "a"}, "--run_dir does not apply to init"},
      {{"init", file, "train.epochs=2"}, "give it to training"},
      {{"--config", path("job.pbtxt"), "--label=x"}, "write data.label=NAME"},
      {{"predict", "--task", "binary"},
       "--task does not apply to predict; it is for `trainer init`"}};
  for (const auto& [arguments, message] : cases) {
    const Outcome outcome = run_trainer(arguments);
    EXPECT_THAT(outcome, ExitsWith(2, message));
    EXPECT_EQ(outcome.out, "");
  }
}

}  // namespace lockstep
