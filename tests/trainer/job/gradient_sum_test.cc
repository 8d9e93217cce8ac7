// Steps on threads as ranks, with a model whose lanes use their weights in different ways.

#include "base/local_files.h"
#include "tests/support/thread_communicator.h"
#include "tests/support/thread_ranks.h"
#include "tests/trainer/support/devices.h"
#include "trainer/data/corpus.h"
#include "trainer/graph/basic_ops.h"
#include "trainer/graph/grad.h"
#include "trainer/model/objective.h"
#include "trainer/nn/custom_layers.h"
#include "trainer/ops/embedding.h"
#include "trainer/ops/linear.h"
#include "trainer/ops/shape.h"
#include "trainer/train/step.h"

namespace lockstep::job {
namespace {

/// By its number of tokens, a batch meets two matrices of one shape in either order, and uses or
/// skips a second and a third table. An empty batch skips the third, which so counts as dense.
class Fickle final : public nn::LayerOf<Fickle> {
 public:
  explicit Fickle(const nn::LayerSetup& setup)
      : LayerOf(setup.name()), rows_(setup.id_count()), misuses_(setup.integer("misuse", 0) != 0) {}

  void build_once(const Tensors& inputs) override {
    for (const char* key : {"a", "b", "first", "second", "third"}) {
      const bool is_table = slots_.size() >= 2;
      slots_.push_back(add_random_parameter(key, {is_table ? rows_ : 2, 2}, inputs[0].device(), 1));
    }
  }

  Tensors forward(const Tensors& inputs) override {
    const int64_t tokens = inputs[0].rows();
    Tensor x = embedding(tensor(slots_[2]), inputs[0]);
    if (tokens % 3 == 0) x = add(x, embedding(tensor(slots_[3]), inputs[0]));
    if (tokens % 3 == 1) x = add(x, embedding(tensor(slots_[4]), inputs[0]));
    if (misuses_ && tokens > 0) x = add_bias(x, sum_rows(tensor(slots_[2])));
    x = activate(matmul(sequence_pool(x), tensor(slots_[tokens % 2])), Activation::kTanh);
    return {matmul(x, tensor(slots_[1 - tokens % 2]))};
  }

 private:
  const int64_t rows_;
  const bool misuses_;
  std::vector<TensorSlot> slots_;
};

}  // namespace

class GradientSumTest : public testing::Test {
 protected:
  static constexpr int kLanes = 6;

  static void SetUpTestSuite() { nn::register_layer<Fickle>("Fickle"); }

  void load(const std::string& option) {
    config_ = config::parse_job(
        R"(data { label: "y" feature { name: "text" text { min_count: 1 } } }
           model { layer { custom { type: "Fickle" )" +
            option + R"( } } loss: CROSS_ENTROPY }
           optimizer { sgd {} learning_rate: 1 }
           train { epochs: 9 batch_size: 6 lanes: 6 })",
        "job",
        {"data.train=" +
         write_file(scratch_ / "rows.csv",
                    "text,y\na,p\nb c,q\nc c a,q\nd a b c,p\ne d a a b,p\nb e,q\n")});
    const data::Corpus corpus(config_, data::Cache(scratch_ / "cache"), 1);
    summary_ = corpus.summary();
    rows_ = std::make_unique<data::Dataset>(corpus.encode(summary_).train);
  }

  /// Each rank's weights after so many steps.
  std::vector<Floats> train(int ranks, int steps) const {
    std::vector<Floats> weights(ranks);
    on_ranks(ranks, [&](Group& group) {
      Hardware hardware;
      if (ranks > 1) hardware.communicator = std::make_unique<ThreadCommunicator>(group);
      TrainStep step(config_, summary_, *rows_, hardware, CompileMode());
      while (step.steps_done() < steps) step.step(group);
      for (const nn::KeyedTensor& entry : step.model().parameters())
        std::ranges::copy(values(entry.tensor), std::back_inserter(weights[group.rank()]));
    });
    return weights;
  }

  TemporaryDirectory scratch_;
  config::LoadedJob config_;
  data::Summary summary_;
  std::unique_ptr<data::Dataset> rows_;
};

TEST_F(GradientSumTest, EachWeightGetsItsOwnGradientWhateverTheOrderInALane) {
  load("");
  Network model(config_, summary_, rows_->batch({}, Device::kCpu));
  const Tensors weights = nn::tensors_of(model.parameters());
  Floats expected = train(1, 0)[0];
  for (int64_t example = 0; example < kLanes; ++example) {
    const data::Batch batch = rows_->batch(std::vector{example}, Device::kCpu);
    const auto loss = [&] {
      return losses_of(config::Task::kClasses, model(batch.features)[0], batch.labels);
    };
    const Gradients gradients = grad(loss, weights).gradients;
    for (size_t i = 0, at = 0; i < weights.size(); ++i) {
      for (const float value : dense_values(gradients[i], weights[i]))
        expected[at++] -= value / kLanes;
    }
  }
  EXPECT_THAT(train(1, 1)[0], Near(expected));
}

TEST_F(GradientSumTest, AllRanksEndWithTheBitsOfOne) {
  load("");
  const Floats alone = train(1, 3)[0];
  for (int ranks = 2; ranks <= kLanes; ++ranks) EXPECT_THAT(train(ranks, 3), Each(alone)) << ranks;
}

TEST_F(GradientSumTest, ATableThatTurnsDenseIsNamed) {
  load(R"(option { name: "misuse" value: "1" })");
  const Hardware hardware;
  TrainStep step(config_, summary_, *rows_, hardware, CompileMode());
  EXPECT_THAT(error_of([&] { step.step(solo_group()); }), HasSubstr(".first was only looked up"));
}

}  // namespace lockstep::job
