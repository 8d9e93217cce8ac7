#include <filesystem>
#include <map>

#include "base/local_files.h"
#include "tests/trainer/support/devices.h"
#include "trainer/model/inference_graph.h"
#include "trainer/train/state.h"

namespace lockstep::job {

class StepTest : public DeviceTest {
 protected:
  StepTest()
      : config_(config::parse_job(
            R"(data { label: "y" feature { name: "text" text { min_count: 1 } } }
               model {
                 layer { embedding { dim: 4 } }
                 layer { dropout {} }
                 layer { sequence_pool { pooltype: MAX } }
                 layer { linear {} }
               }
               optimizer { adam {} learning_rate: 0.1 schedule { linear {} warmup_steps: 2 } }
               train { epochs: 20 batch_size: 2 })",
            "job",
            {"data.train=" +
             write_file(scratch_ / "rows.csv", "text,y\na b,p\n,q\nc c a,q\nb,r\nd,p\n")})),
        corpus_(config_, data::Cache(scratch_ / "cache"), 1),
        summary_(corpus_.summary()),
        rows_(corpus_.encode(summary_).train),
        hardware_{device()} {}

  TemporaryDirectory scratch_;
  config::LoadedJob config_;
  data::Corpus corpus_;
  data::Summary summary_;
  data::Dataset rows_;
  Hardware hardware_;
};
ON_BOTH_DEVICES(StepTest);

TEST_P(StepTest, StaticStepsFollowTheRateWithOneTraceAndNoNewMemory) {
  TrainStep eager(config_, summary_, rows_, hardware_, CompileMode());
  TrainStep compiled(
      config_, summary_, rows_, hardware_,
      CompileMode(
          {.disabled_passes = {"fusion"}, .strict = true, .dump_directory = scratch_ / "dump"}));
  for (int step = 0; step < 9; ++step)
    EXPECT_EQ(compiled.step(solo_group()).loss, eager.step(solo_group()).loss);
  for (size_t i = 0; i < eager.model().parameters().size(); ++i) {
    EXPECT_EQ(values(compiled.model().parameters()[i].tensor),
              values(eager.model().parameters()[i].tensor));
  }
  EXPECT_THAT(local_file_system().list(scratch_ / "dump"),
              Each(testing::ContainsRegex("^(gradient|update)1-")));

  if (allocates_each_tensor(device())) return;  // The pool is turned off.
  const int64_t before = memory_use(device()).fresh_allocations;
  for (int step = 0; step < 30; ++step) compiled.step(solo_group());
  EXPECT_EQ(memory_use(device()).fresh_allocations, before);
}

TEST_P(StepTest, TheSavedGraphComputesWhatTheModelDoes) {
  TrainingState state(config_, corpus_, summary_, hardware_, CompileMode(), {});
  for (int step = 0; step < 4; ++step) state.learner().step(solo_group());
  publish(local_file_system(), scratch_ / "model", state.final_model());
  compile::Executable loaded(
      load_inference_graph({local_file_system(), scratch_ / "model"}, device()));

  const Tensors features = rows_.batch(std::vector<int64_t>{0, 1, 2, 3, 4}, device()).features;
  state.learner().model().set_training(false);
  EXPECT_EQ(values(loaded.run(features)[0]), values(state.learner().model()(features)[0]));
  EXPECT_THAT(read_file(scratch_ / "model/graph.pb"),
              AllOf(HasSubstr("linear_0.weight"), Not(HasSubstr("dropout"))));
  damage_file(scratch_ / "model/graph.pb");
  EXPECT_THAT(
      error_of([&] { checkpoint::Reader(local_file_system(), scratch_ / "model").verify(); }),
      HasSubstr("graph.pb"));
}

TEST_P(StepTest, FrozenWeightsStayAndHaveNoStateOfTheirOwn) {
  config_.job.mutable_optimizer()->set_ema_decay(0.5);
  config::Optimizer::Group& group = *config_.job.mutable_optimizer()->add_group();
  group.set_frozen(true);
  for (const auto precision : {config::Train::FP32, config::Train::BF16}) {
    config_.job.mutable_train()->set_precision(precision);
    for (const std::string layer : {"embedding_0", "linear_0"}) {
      SCOPED_TRACE(layer);
      group.set_match(layer);
      TrainStep step(config_, summary_, rows_, hardware_,
                     CompileMode({.disabled_passes = {"fusion"}, .strict = true}));
      const nn::State before = step.model().deep_copy()->state();
      for (int i = 0; i < 3; ++i) step.step(solo_group());
      for (const nn::State& after : {step.model().state(), step.averaged_model()->state()}) {
        for (size_t i = 0; i < after.size(); ++i) {
          if (after[i].tensor.dtype() != DType::kF32) continue;
          EXPECT_EQ(values(after[i].tensor) == values(before[i].tensor),
                    after[i].key.starts_with(layer));
        }
      }
      for (const nn::KeyedTensor& entry : step.state())
        EXPECT_THAT(entry.key, Not(HasSubstr("." + layer)));
      const Tensor* copy = step.frozen_weights()[0].tensor.bf16_copy();
      ASSERT_EQ(copy != nullptr, precision == config::Train::BF16 && layer == "linear_0");
      if (copy == nullptr) continue;
      EXPECT_THAT(values(*copy), Near(values(step.frozen_weights()[0].tensor), 0.004F));
    }
  }
}

TEST_P(StepTest, AGroupThatCannotBeMeantIsRefusedWithTheKeys) {
  const auto error_with = [&](const std::vector<std::string>& patterns) {
    config_.job.mutable_optimizer()->clear_group();
    for (const std::string& pattern : patterns) {
      config::Optimizer::Group& group = *config_.job.mutable_optimizer()->add_group();
      group.set_match(pattern);
      group.set_frozen(true);
    }
    return error_of([&] { TrainStep(config_, summary_, rows_, hardware_, CompileMode()); });
  };
  EXPECT_THAT(error_with({"lstm"}),
              HasSubstr("optimizer.group[0].match: \"lstm\" matches no weight; the keys are "
                        "embedding_0.weight, linear_0.weight, linear_0.bias"));
  EXPECT_THAT(error_with({"*.bias"}), HasSubstr("is no regular expression"));
  EXPECT_THAT(error_with({"linear", "bias"}), HasSubstr("that an earlier group has"));
  EXPECT_THAT(error_with({"weight", "bias"}), HasSubstr("nothing is left to train"));
}

TEST(FallbackModel, AStretchThatEndsInAnExplosionIsNotTheOneToBeat) {
  FallbackModel fallback;
  const std::map<int, double> loss_up_to_step{{8, 1.0}, {16, 0.5}, {32, 0.6}, {64, 0.7}};
  std::vector<int> kept;
  for (int step = 1; step <= 64; ++step) {
    const double loss = loss_up_to_step.lower_bound(step)->second;
    if (fallback.ends_lowest_stretch(loss, /*is_loss_high=*/step == 16)) kept.push_back(step);
  }
  EXPECT_THAT(kept, testing::ElementsAre(8, 32));
}

TEST_P(StepTest, TheWeightsToFallBackOnAreThoseOfTheirStep) {
  const auto bytes_in = [](const Weights& weights) {
    return checkpoint::load_into_memory(weights).memory;
  };
  TrainingState state(config_, corpus_, summary_, hardware_, CompileMode(), {});
  std::map<int64_t, std::vector<std::vector<char>>> by_step;
  for (int64_t step = 1; step <= 21; ++step) {
    state.take_step(solo_group());
    state.note_step(solo_group(), 1 / static_cast<double>(step));
    by_step[step] = bytes_in(state.final_model().weights);
    if (step != 13 && step != 21) continue;
    const FinalModel kept = state.salvage().value_or(FinalModel());
    EXPECT_EQ(kept.manifest.metrics_step(), step - 5);
    EXPECT_EQ(bytes_in(kept.weights), by_step[step - 5]);
    EXPECT_NE(by_step[step][0], by_step[step - 5][0]);
  }
}

TEST_P(StepTest, ALargeTableIsReadFromTheModelsFileWithTheSameBits) {
  TrainingState state(config_, corpus_, summary_, hardware_, CompileMode(), {});
  publish(local_file_system(), scratch_ / "model", state.final_model());
  const checkpoint::Reader stored(local_file_system(), scratch_ / "model");
  const compile::Program mapped = load_inference_graph(stored, device(), /*table_room=*/0);
  for (const Tensor& weight : mapped.captured()) EXPECT_THAT(weight.name(), HasSubstr("linear_0"));

  const Tensors features = rows_.batch(std::vector<int64_t>{0, 1, 2, 3, 4}, device()).features;
  const Floats expected =
      values(compile::Executable(load_inference_graph(stored, device())).run(features)[0]);
  compile::Executable executable(compile::run_default_passes(mapped));
  for (int run = 0; run < 3; ++run) EXPECT_EQ(values(executable.run(features)[0]), expected);

  std::filesystem::resize_file(scratch_ / "model/model.safetensors", 0);
  EXPECT_THAT(error_of([&] { executable.run(features); }, ExitCode::kFailure),
              HasSubstr("was cut short"));
}

TEST_P(StepTest, TablesShareTheRoomAndTheSmallestAreLoadedFirst) {
  const config::LoadedJob config = config::parse_job(
      R"(data { label: "y" feature { name: "text" text { min_count: 1 } } }
         model {
           layer { input: "text" name: "wide" embedding { dim: 8 } }
           layer { input: "text" name: "narrow" embedding { dim: 4 } }
           layer { input: ["wide", "narrow"] concat {} }
           layer { sequence_pool {} }
           layer { linear {} }
         }
         optimizer { adam {} learning_rate: 0.1 }
         train { epochs: 1 batch_size: 2 })",
      "job", {"data.train=" + scratch_ / "rows.csv"});
  TrainingState state(config, corpus_, summary_, hardware_, CompileMode(), {});
  publish(local_file_system(), scratch_ / "model", state.final_model());
  const checkpoint::Reader stored(local_file_system(), scratch_ / "model");
  const auto loaded_tables = [&](size_t room) {
    std::map<std::string, size_t> bytes;
    const compile::Program program = load_inference_graph(stored, device(), room);
    for (const Tensor& weight : program.captured()) {
      if (weight.name().find("linear_0") == std::string::npos)
        bytes[weight.name()] = weight.spec().capacity_bytes();
    }
    return bytes;
  };
  const auto both = loaded_tables(SIZE_MAX);
  ASSERT_EQ(both.size(), 2);
  size_t together = 0;
  for (const auto& [name, bytes] : both) together += bytes;
  EXPECT_EQ(loaded_tables(together), both);
  EXPECT_THAT(loaded_tables(together - 1), ElementsAre(testing::Key(HasSubstr("narrow"))));
}

}  // namespace lockstep::job
