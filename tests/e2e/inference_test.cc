#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "checkpoint/reader.h"
#include "lockstep/model.h"
#include "tests/e2e/job_test.h"

namespace lockstep {

class InferenceTest : public JobTest {
 protected:
  /// Leaves nothing of the run but a moved copy of its model.
  void train_model(const Words& arguments = {}) {
    ASSERT_THAT(train("a", arguments), Succeeds());
    metrics_ = status("a").metrics;
    std::filesystem::rename(path("a/model"), path("shipped"));
    for (const char* gone : {"a", "train.csv", "job.pbtxt"})
      local_file_system().remove_all(path(gone));
  }

  Outcome run(const std::string& command, const std::string& input, Words more = {},
              const std::string& model = "shipped") const {
    more.insert(more.begin(), {program("trainer"), command, "--model", path(model), "--device",
                               std::string(to_string(device())), "--input", input});
    return Running({more}).finish();
  }

  static std::vector<nlohmann::json> lines_of(const Outcome& outcome) {
    EXPECT_THAT(outcome, Succeeds());
    std::vector<nlohmann::json> lines;
    for (const std::string& line : split_list(outcome.out, '\n'))
      lines.push_back(nlohmann::json::parse(line));
    return lines;
  }

  /// Trains the run "a" on rows whose label follows from the number `x`, from 0 to 99.
  Outcome train_on_numbers(const std::function<std::string(int)>& label_of, const std::string& loss,
                           Words more = {}) const {
    std::string rows = "x,label\n";
    for (int i = 0; i < 200; ++i)
      rows += fmt::format("{},{}\n", i * 37 % 100, label_of(i * 37 % 100));
    more.insert(more.begin(),
                {"--config", write_file(path("numbers.pbtxt"),
                                        fmt::format(R"(
        data {{ train: "{}" feature {{ name: "x" numbers {{ transform: STANDARDIZE }} }} }}
        model {{ layer {{ linear {{}} }} loss: {} }}
        optimizer {{ sgd {{}} learning_rate: 0.2 }}
        train {{ epochs: 10 batch_size: 50 log_every: 1 }})",
                                                    write_file(path("numbers.csv"), rows), loss))});
    return train("a", more);
  }

  Metrics metrics_;
};
ON_BOTH_DEVICES(InferenceTest);

TEST_P(InferenceTest, EvalAndPredictAgreeWithTraining) {
  const std::string rows = write_unseen_rows("many.csv", 600);
  train_model({"data.valid=" + rows, "model.layer[1].gru={units:4 bidirectional:true}",
               "optimizer.ema_decay=0.5"});
  const nlohmann::json report = lines_of(run("eval", rows)).at(0);
  EXPECT_EQ(report.at("examples"), 600);
  for (const auto& [name, value] : metrics_)
    EXPECT_NEAR(report.at(name).get<double>(), value, 1e-6) << name;

  const auto lines = lines_of(run("predict", rows, {"--keep_columns=label", "--all_scores"}));
  ASSERT_EQ(lines.size(), 600);
  double correct = 0;
  for (size_t row = 0; row < lines.size(); ++row) {
    const nlohmann::json& line = lines[row];
    EXPECT_EQ(line.at("input_label"), fmt::format("class{}", row % 3));
    EXPECT_EQ(line.at("scores").at(line.at("label").get<std::string>()), line.at("score"));
    double total = 0;
    for (const auto& score : line.at("scores")) total += score.get<double>();
    EXPECT_NEAR(total, 1, 1e-5);
    correct += line.at("label") == line.at("input_label") ? 1 : 0;
  }
  EXPECT_EQ(correct / 600, metrics_.at("accuracy"));
}

TEST_P(InferenceTest, EveryRowGetsAPredictionAndItsTextStaysText) {
  train_model();
  const std::string input =
      write_file(path("new.csv"), "id,text\n\"a\"\"}\n\",hint1\n\n,\n3,never seen\n");
  const Outcome from_file = run("predict", input, {"--keep_columns=id"});
  const auto lines = lines_of(from_file);
  ASSERT_EQ(lines.size(), 3);
  EXPECT_EQ(lines[0].at("id"), "a\"}\n");
  for (const auto& line : lines) EXPECT_GE(line.at("score").get<double>(), 1.0 / 3);

  const Outcome from_pipe =
      Running({{"sh", "-c", R"(cat "$0" | "$@")", input, program("trainer"), "predict", "--model",
                path("shipped"), "--device", std::string(to_string(device())), "--input", "-",
                "--keep_columns=id"}})
          .finish();
  EXPECT_EQ(from_pipe.out, from_file.out);
}

TEST_P(InferenceTest, NoRowOrKeptColumnIsLost) {
  train_model();
  EXPECT_EQ(lines_of(run("predict", write_file(path("x.csv"), "text\na\n\"\"\n \n\nb\n"))).size(),
            5);
  const nlohmann::json line =
      lines_of(run("predict", write_file(path("x.csv"), "text,label,input_label\na,1,2\n"),
                   {"--keep_columns=label,input_label"}))
          .at(0);
  EXPECT_EQ(line.at("input_input_label"), "1");
  EXPECT_EQ(line.at("input_label"), "2");

  const auto vocabulary = nlohmann::json::parse(ckpt({"vocabulary", path("shipped")}).out);
  EXPECT_EQ(vocabulary.at("labels").at(2), "class2");
  EXPECT_EQ(vocabulary.at("tokens").at("text").size(),
            checkpoint::Reader(local_file_system(), path("shipped"))
                .manifest()
                .data()
                .vocabulary(0)
                .token_size());
}

TEST_P(InferenceTest, AModelThatItsRunHasOutgrownIsUsedWithAWarning) {
  ASSERT_THAT(train("a"), Succeeds());
  ASSERT_EQ(train("a", {"train.epochs=5", "--stop_at_step=15"}).code, 75);
  EXPECT_THAT(run("eval", path("valid.csv"), {}, "a"),
              ExitsWith(0, "of step 12, and its run has gone on to step 15"));
}

TEST_P(InferenceTest, MistakesAreNamed) {
  EXPECT_THAT(run("predcit", "x"), ExitsWith(2, "did you mean \"predict\"?"));
  EXPECT_THAT(train("b", {"--all_scores"}), ExitsWith(2, "--all_scores does not apply"));
  train_model();
  const auto eval_of = [&](std::string_view content) {
    return run("eval", write_file(path("x.csv"), content));
  };
  EXPECT_THAT(eval_of("text;label\nhint0;class0\n"), Succeeds());
  EXPECT_THAT(eval_of("text,label\n"), ExitsWith(2, "no usable row of data"));
  EXPECT_THAT(eval_of("text\na\n"), ExitsWith(2, "x.csv:1: the header has no column \"label\""));
  EXPECT_THAT(eval_of("text,label\na,other\n"), ExitsWith(2, "a label that the model knows"));
  EXPECT_THAT(run("predict", path("x.csv"), {"--keep_columns=lable"}),
              ExitsWith(2, "did you mean \"label\"?"));
  EXPECT_THAT(run("eval", path("x.csv"), {"--stop_at_step=1"}),
              ExitsWith(2, "--stop_at_step does not apply"));
  EXPECT_THAT(run("eval", path("x.csv"), {}, "nowhere"), ExitsWith(2, "is not a model directory"));
  damage_file(path("shipped/model.safetensors"));
  EXPECT_THAT(run("predict", path("x.csv")), ExitsWith(2, "does not match its checksum"));
}

TEST_P(InferenceTest, InputNeedNotBeSavedAsTheTrainingFileWas) {
  const std::string rows = write_file(
      path("rows.txt"), "yes;\xE4\xE0\nno;\xED\xE5\xF2\nyes;\xE4\xE0\nno;\xED\xE5\xF2\n");
  train_model({"data.train=" + rows, "data.valid=", "data.columns=['label','text']",
               "data.delimiter=;", "data.encoding=Windows-1251"});
  const std::string utf8 = "text,label\n\u0434\u0430,yes\n\u043D\u0435\u0442,no\n";
  const auto as_trained = lines_of(run("predict", rows));
  EXPECT_THAT(lines_of(run("predict", write_file(path("new.csv"), utf8))),
              ElementsAre(as_trained.at(0), as_trained.at(1)));
  EXPECT_THAT(
      run("predict", write_file(path("x.csv"), "text,id\na,b,c\n"), {"data.max_bad_rows=5"}),
      ExitsWith(2, "every row of"));
}

TEST_P(InferenceTest, LabelsOfAnyScaleAreLearnedAndReportedInTheirUnits) {
  for (const auto& [base, unit] : {std::pair{1e9, 0.01}, {0.0, 1e-9}, {-5e24, 1e22}}) {
    SCOPED_TRACE(unit);
    local_file_system().remove_all(path("a"));
    const auto label_of = [base = base, unit = unit](int x) {
      return fmt::format("{}", base + unit * x);
    };
    ASSERT_EQ(train_on_numbers(label_of, "SQUARED_ERROR", {"--stop_at_step=7"}).code, 75);
    ASSERT_THAT(train_on_numbers(label_of, "SQUARED_ERROR"), Succeeds());
    EXPECT_LT(status("a").metrics.at("rmse"), 0.01 * unit);
    // An untrained model is off by about the deviation, which is 29 units.
    const auto first =
        nlohmann::json::parse(split_list(read_file(path("a/metrics.jsonl")), '\n').at(0));
    EXPECT_NEAR(std::sqrt(first.at("loss").get<double>()) / unit, 40, 39);

    const std::string input = write_file(path("new.csv"), "x,label\n20," + label_of(23) + "\n");
    EXPECT_NEAR(lines_of(run("predict", input, {}, "a")).at(0).at("label"), base + 20 * unit,
                0.01 * unit);
    EXPECT_NEAR(lines_of(run("eval", input, {}, "a")).at(0).at("rmse"), 3 * unit, 0.01 * unit);
    const Model model(path("a"), {.on_gpu = device() == Device::kCuda});
    EXPECT_NEAR(model.predict({{{"x", {"20"}}}}).at(0).value, base + 20 * unit, 0.01 * unit);
  }
}

TEST_P(InferenceTest, AForkKeepsTheScaleOfItsWeights) {
  const auto thousands = [](int x) { return std::to_string(1000 * x); };
  ASSERT_THAT(train_on_numbers(thousands, "SQUARED_ERROR"), Succeeds());
  std::filesystem::rename(path("a"), path("parent"));
  const Words fork = {"--resume_from", path("parent"), "--allow_change=data,model",
                      "train.epochs=20"};
  Words squashed = fork;
  squashed.emplace_back("model.layer[0].linear.activation=RELU");
  EXPECT_THAT(train_on_numbers(thousands, "SQUARED_ERROR", squashed),
              ExitsWith(2, "the labels are scaled"));
  ASSERT_THAT(
      train_on_numbers([](int x) { return std::to_string(1000 * x + 50); }, "SQUARED_ERROR", fork),
      Succeeds());
  EXPECT_NEAR(logged("a", "train", "loss").at(0), 50 * 50, 10);
}

TEST_P(InferenceTest, UnknownLabelsCountAlikeInValidationAndInEval) {
  const std::string rows = write_unseen_rows("many.csv", 600);
  write_file(rows, read_file(rows) + "hint0,owl\nhint1,OWL\nhint2,cat\n");
  ASSERT_THAT(train("a", {"data.valid=" + rows}), Succeeds());
  const nlohmann::json report = lines_of(run("eval", rows, {}, "a")).at(0);
  EXPECT_EQ(report.at("unknown_labels"), 3);
  EXPECT_LT(report.at("macro_f1"), 3.0 / 5);
  for (const auto& [name, value] : status("a").metrics)
    EXPECT_NEAR(report.at(name).get<double>(), value, 1e-6) << name;
}

TEST_P(InferenceTest, ABinaryScoreSaysWhoseItIsAndIsFinite) {
  const auto label_of = [](int x) { return x < 50 ? "cold" : "warm"; };
  ASSERT_THAT(
      train_on_numbers(label_of, "BINARY_CROSS_ENTROPY",
                       {"data.feature[0].numbers.transform=", "optimizer.learning_rate=1e-4",
                        "model.init_range=1e3", "data.positive_label=cold"}),
      Succeeds());
  const std::string input = write_file(path("new.csv"), "x,label\n1,cold\n3e38,warm\nno,warm\n");
  const Outcome strict = run("predict", write_file(path("x.csv"), "x\n1\n3e38\n2\n"), {}, "a");
  EXPECT_THAT(strict, ExitsWith(2, "x.csv:3: the model's score is not finite"));
  EXPECT_EQ(nlohmann::json::parse(strict.out).at("positive_label"), "cold");

  EXPECT_THAT(run("predict", input, {"data.max_bad_rows=1"}, "a"), ExitsWith(2, "new.csv:4"));
  const auto lines = lines_of(run("predict", input, {"data.max_bad_rows=2"}, "a"));
  ASSERT_EQ(lines.size(), 3);
  EXPECT_TRUE(lines[1].contains("error") && lines[1].size() == 1) << lines[1];
  EXPECT_THAT(run("eval", input, {"data.max_bad_rows=2"}, "a"),
              ExitsWith(2, "new.csv:3: the model's score is not finite"));

  write_file(input, "x,label\n1,cold\nno,warm\n");
  const nlohmann::json report = lines_of(run("eval", input, {"data.max_bad_rows=2"}, "a")).at(0);
  EXPECT_EQ(report.at("positive_label"), "cold");
  EXPECT_EQ(report.at("skipped_rows"), 1);

  const Model model(path("a"), {.on_gpu = device() == Device::kCuda});
  EXPECT_EQ(model.positive_label(), "cold");
  EXPECT_THAT(error_of([&] { model.predict({{{"x", {"1"}}}, {{"x", {"3e38"}}}}); }),
              HasSubstr("rows[1]: the model's score is not finite"));
}

TEST_P(InferenceTest, APipeIsAnsweredRowByRow) {
  train_model();
  // Each answer lets the writer go on, so a program that waited for more rows would hang.
  const std::string script = R"(mkfifo "$0"; exec 3>&1
      { exec 4< "$0"; echo text; for i in 0 1 2; do echo hint$i; read -r answer <&4; echo "$answer" >&3; done; } |
      "$@" > "$0")";
  const Outcome outcome =
      Running({{"sh", "-c", script, path("answers"), program("trainer"), "predict", "--model",
                path("shipped"), "--device", std::string(to_string(device())), "--input", "-",
                "--keep_columns=text"}})
          .finish();
  const auto lines = lines_of(outcome);
  ASSERT_EQ(lines.size(), 3);
  EXPECT_EQ(lines[2].at("text"), "hint2");
}

TEST_P(InferenceTest, APipeThatLacksAFeatureGetsNoAnswer) {
  train_model();
  const auto predict = [&](const std::string& rows) {
    return Running({{"sh", "-c", R"(cat "$0" | "$@")", write_file(path("rows"), rows),
                     program("trainer"), "predict", "--model", path("shipped"), "--device",
                     std::string(to_string(device())), "--input", "-"}})
        .finish();
  };
  std::string rows;
  for (int i = 0; i < 300; ++i) rows += "{\"body\": \"hint1\"}\n";
  const Outcome lacking = predict(rows);
  EXPECT_THAT(lacking, ExitsWith(2, "no row of stdin has \"text\""));
  EXPECT_EQ(lacking.out, "");
  EXPECT_EQ(lines_of(predict(rows + "{\"text\": null}\n")).size(), 301);
}

TEST_P(InferenceTest, AMissingAucChoosesNoModel) {
  const std::string valid = write_file(path("valid.csv"), "x,label\n1000,b\n2000,c\n");
  EXPECT_THAT(train_on_numbers([](int x) { return x < 50 ? "a" : "b"; }, "BINARY_CROSS_ENTROPY",
                               {"data.valid=" + valid, "train.best_metric=auc"}),
              ExitsWith(2, "auc needs validation rows of both labels"));
}

TEST_P(InferenceTest, AnActivationBeforeTheLossIsRefused) {
  std::string job = read_file(path("job.pbtxt"));
  write_file(path("job.pbtxt"), job.insert(job.find("linear {}") + 8, "activation: SIGMOID"));
  for (const Words& flags : {Words{}, Words{"--dry_run"}})
    EXPECT_THAT(train("a", flags), ExitsWith(2, "activation: would squash the scores"));
}

}  // namespace lockstep
