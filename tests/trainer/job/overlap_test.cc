#include "base/local_files.h"
#include "base/text.h"
#include "tests/trainer/support/devices.h"
#include "trainer/data/corpus.h"
#include "trainer/train/step.h"

namespace lockstep::job {
namespace {

/// Poses as rank 0 of two, and notes where collectives fall among the matmuls.
struct Witness final : Group, comm::Communicator, Profiler {
  int rank() const override { return 0; }
  int size() const override { return 2; }
  std::vector<std::string> exchange(std::string_view message) override {
    return {std::string(message), std::string(message)};
  }

  void allreduce_sum(std::span<float> /*values*/) override { events.emplace_back("start"); }
  void transfer(const std::vector<comm::Transfer>& /*sends*/,
                const std::vector<comm::Transfer>& receives) override {
    for (const comm::Transfer& receive : receives)
      zero_bytes(device, receive.bytes.data(), receive.bytes.size());
    events.emplace_back("start");
  }
  void wait() override { events.emplace_back("wait"); }

  void enter(std::string_view name) override {
    if (name == "matmul" && (events.empty() || events.back() != "compute"))
      events.emplace_back("compute");
  }
  void leave() override {}

  Device device = Device::kCpu;
  std::vector<std::string> events;
};

}  // namespace

using OverlapTest = DeviceTest;
ON_BOTH_DEVICES(OverlapTest);

TEST_P(OverlapTest, ABucketLeavesBeforeBackwardHasReachedTheLayersBelowIt) {
  const TemporaryDirectory scratch;
  for (const auto& [lanes, expected] : {std::pair{"", "compute start compute start wait"},
                                        {"4", "compute start compute start wait start wait"}}) {
    const config::LoadedJob config = config::parse_job(
        R"(data { feature { name: "x" numbers {} } }
           model {
             layer { linear { units: 1024 } }
             layer { linear { units: 1024 } }
             layer { linear {} }
           }
           optimizer { sgd {} learning_rate: 0.001 }
           train { epochs: 9 })",
        "job",
        {"data.train=" + write_file(scratch / "rows.csv", "x,label\n1,p\n2,q\n3,p\n4,q\n"),
         std::string("train.lanes=") + lanes});
    const data::Corpus corpus(config, data::Cache(scratch / "cache"), 1);
    const data::Summary summary = corpus.summary();
    const data::Dataset rows = corpus.encode(summary).train;
    auto owner = std::make_unique<Witness>();
    Witness& witness = *owner;
    witness.device = device();
    const Hardware hardware{device(), "", std::move(owner)};
    for (const CompileMode& execution : {CompileMode(), CompileMode({.strict = true})}) {
      TrainStep learner(config, summary, rows, hardware, compile_mode);
      learner.step(witness);
      witness.events.clear();
      const ContextScope profiling({.profiler = &witness});
      learner.step(witness);
      EXPECT_EQ(join(witness.events, " "), expected);
    }
  }
}

}  // namespace lockstep::job
