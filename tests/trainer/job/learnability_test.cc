#include "trainer/model/learnability.h"

#include "tests/support/checks.h"
#include "trainer/data/labels.h"
#include "trainer/graph/apply.h"
#include "trainer/model/inference_graph.h"
#include "trainer/nn/layers.h"
#include "trainer/train/best_model.h"

namespace lockstep::job {
namespace {

config::LoadedJob pooled_job(const std::vector<std::string>& overrides) {
  return config::parse_job(R"(
    data { train: "rows.csv" feature { name: "item" ids {} } }
    model { layer { embedding { dim: 4 } } layer { sequence_pool {} } layer { linear {} } }
    optimizer { sgd {} learning_rate: 0.1 })",
                           "job", overrides);
}

data::Summary summary_of_ratings() {
  data::Summary summary;
  summary.mutable_label_statistics()->set_lowest(1);
  summary.mutable_label_statistics()->set_highest(5);
  summary.mutable_label_statistics()->set_variance(2);
  return summary;
}

/// Its result depends on a value that it reads on the host.
class Peeking : public nn::LayerOf<Peeking> {
 public:
  Peeking() : LayerOf("peeking") {}
  Tensors forward(const Tensors& inputs) override {
    return inputs[0].item() > 0 ? inputs : Tensors{};
  }
};

struct Unregistered {
  static constexpr OpInfo info{.name = "unregistered"};
  Specs infer(const Specs& in) const { return {in[0]}; }
  void cpu(const KernelArgs& k) const { k.out[0].data<float>()[0] = 1; }
};

class WithOwnOp : public nn::LayerOf<WithOwnOp> {
 public:
  WithOwnOp() : LayerOf("own") {}
  Tensors forward(const Tensors& inputs) override { return apply(Unregistered{}, {inputs[0]}); }
};

}  // namespace

TEST(Learnability, ConfigsThatCannotLearnAreRefusedByField) {
  const std::string activation = "model.layer[2].linear.activation";
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases = {
      {{"optimizer.learning_rate=1e-60"}, "optimizer.learning_rate: is 0"},
      {{activation + "=TANH"}, activation + ": would squash"},
      {{"model={ layer { embedding { dim: 4 } } layer { linear { activation: RELU } } "
        "layer { sequence_pool {} } }"},
       "layer[1].linear.activation: would squash"},
      {{activation + "=SIGMOID", "model.loss=SQUARED_ERROR"}, "the labels go from 1 to 5"},
      {{"model.layer[2].linear.tied_to=embedding_0"}, "only a language model can tie"},
      {{"data.feature[0].ids.buckets=1"}, "all values would look alike"},
      {{"model.init_range=0"}, "model.layer[2]: starts with weights of 0"},
      {{"data={ train: 'a' feature { name: 'item' ids {} } feature { name: 'age' numbers {} } }"},
       "no layer reads the feature \"age\""}};
  for (const auto& [overrides, message] : cases) {
    const config::LoadedJob config = pooled_job(overrides);
    EXPECT_THAT(error_of([&] { check_can_learn(config, summary_of_ratings()); }),
                HasSubstr(message));
    EXPECT_NO_THROW(check_can_learn(config, summary_of_ratings(), &config.job)) << message;
  }
}

TEST(Learnability, TheirSoundNeighboursAreNot) {
  for (const std::vector<std::string>& overrides : std::vector<std::vector<std::string>>{
           {"model.layer[2].linear.init_range=0"},
           {"model.layer[0].embedding.init_range=0"},
           {"model.layer[2].linear.activation=RELU", "model.loss=SQUARED_ERROR"}}) {
    EXPECT_NO_THROW(check_can_learn(pooled_job(overrides), summary_of_ratings())) << overrides[0];
  }
}

TEST(Learnability, OneNumberIsNoTask) {
  data::Summary summary = summary_of_ratings();
  summary.mutable_label_statistics()->set_lowest(5);
  EXPECT_THAT(error_of([&] { check_can_learn(pooled_job({"model.loss=SQUARED_ERROR"}), summary); }),
              HasSubstr("data.label: is 5 in every training row"));
}

TEST(Learnability, LabelsThatRoundToOneFloatNeedAShift) {
  data::Summary summary = summary_of_ratings();
  summary.mutable_label_statistics()->set_lowest(1e9);
  summary.mutable_label_statistics()->set_highest(1e9 + 30);
  EXPECT_NO_THROW(check_can_learn(pooled_job({"model.loss=SQUARED_ERROR"}), summary));
  const auto squashed =
      pooled_job({"model.loss=SQUARED_ERROR", "model.layer[2].linear.activation=RELU"});
  EXPECT_THAT(error_of([&] { check_can_learn(squashed, summary); }),
              HasSubstr("model.layer[2]: cannot tell labels from"));
}

TEST(LabelScale, StaysWithinTheReachOfTheOutput) {
  struct Case {
    std::string layers;
    double label_of_zero;
    double label_of_one;
  };
  const std::string pooled = "layer { embedding { dim: 4 } } layer { sequence_pool {} } ";
  const std::string table = "layer { embedding { dim: 1 } } ";
  const std::vector<Case> cases = {
      {pooled + "layer { linear {} }", 400, 700},
      {pooled + "layer { linear { init_bias: 400 } }", 400, 700},
      {pooled + "layer { linear { init_bias: 400 init_range: 0.1 } }", 400, 700},
      {table + "layer { sequence_pool { pooltype: MAX } }", 400, 700},
      {pooled + "layer { linear { activation: RELU } }", 0, 500},
      {pooled + "layer { linear { bias: false } }", 0, 500},
      {table + "layer { linear {} } layer { sequence_pool { pooltype: SUM } }", 0, 500},
      {pooled + "layer { linear { init_bias: 400 init_range: 37 } }", 400, 401},
      {pooled + "layer { linear { activation: SIGMOID } }", 0, 1},
      {table + "layer { sequence_pool { pad_value: 400 } }", 0, 1},
      {table + "layer { gru { units: 1 } } layer { sequence_pool {} }", 0, 1},
      {"layer { custom { type: 'Mine' } }", 0, 1}};
  for (const auto& [layers, label_of_zero, label_of_one] : cases) {
    data::Summary summary;
    summary.mutable_label_scale()->set_shift(400);
    summary.mutable_label_scale()->set_scale(300);
    data::fit_label_scale(pooled_job({"model={" + layers + "}"}).job.model(), summary);
    EXPECT_EQ(data::label_for_output(summary, 0), label_of_zero) << layers;
    EXPECT_EQ(data::label_for_output(summary, 1), label_of_one) << layers;
  }
}

TEST(LabelScale, TheOutputsFirstBiasIsALabel) {
  data::Summary summary;
  summary.mutable_label_scale()->set_shift(2000);
  summary.mutable_label_scale()->set_scale(10);
  summary.mutable_label_statistics()->set_variance(100);
  for (const auto& [given, built] : {std::pair{"2005", 0.5}, {"0", -3.0}}) {
    const config::Job job =
        pooled_job({std::string("model.layer[2].linear.init_bias=") + given}).job;
    EXPECT_EQ(data::layer_to_build(job.model(), 2, summary).linear().init_bias(), built);
  }
}

TEST(Learnability, AModelThatNothingCouldLoadIsRefused) {
  const Tensors inputs = {Tensor::scalar(1, Device::kCpu)};
  Peeking peeking;
  EXPECT_THAT(error_of([&] { check_can_be_saved(peeking, inputs); }),
              HasSubstr("cannot be saved as a graph"));
  WithOwnOp own;
  EXPECT_THAT(error_of([&] { check_can_be_saved(own, inputs); }),
              HasSubstr("unregistered was not passed to register_op"));
}

TEST(LossWatch, OutliersAndALuckyFirstBatchAreNoDivergence) {
  LossWatch watch(pooled_job({"model.loss=SQUARED_ERROR"}).job, summary_of_ratings());
  watch.add(1, 1e-6);
  for (int64_t step = 2; step < 1000; ++step) watch.add(step, step % 12 == 0 ? 1e30 : 3.9);
  EXPECT_EQ(watch.record().excess(), 7);
  EXPECT_EQ(watch.record().high_since_step(), 996);
}

TEST(LossWatch, LuckyBatchesDoNotExcuseAWreck) {
  LossWatch watch(pooled_job({"model.loss=SQUARED_ERROR"}).job, summary_of_ratings());
  const auto train = [&] {
    for (int64_t step = 1; step < 1000; ++step) watch.add(step, step % 4 == 0 ? 1e5 : 0.1);
  };
  EXPECT_THAT(error_of(train, ExitCode::kDiverged), HasSubstr("diverged at step 116"));
}

TEST(LossWatch, TheHigherTheLossTheSoonerTheEnd) {
  for (const auto& [loss, steps] : {std::pair{10.0, 200}, {5000.0, 23}, {1e20, 20}}) {
    LossWatch watch(pooled_job({"model.loss=SQUARED_ERROR"}).job, summary_of_ratings());
    watch.add(1, 5);
    for (int step = 2; step <= steps; ++step) watch.add(step, loss);
    EXPECT_THAT(error_of([&, loss = loss] { watch.add(0, loss); }, ExitCode::kDiverged),
                HasSubstr("since step 2 has been far above the 5 of"));
  }
}

}  // namespace lockstep::job
