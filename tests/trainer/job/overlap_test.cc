#include "base/local_files.h"
#include "base/text.h"
#include "tests/trainer/support/devices.h"
#include "trainer/data/corpus.h"
#include "trainer/train/step.h"

namespace lockstep::job {
namespace {

/// Poses as rank 0 of two. It clears what it is to receive, so a bucket that holds only zeros is
/// one that backward has not reached. It needs no profiler, which would turn CUDA graphs off.
struct Witness final : Group, comm::Communicator {
  int rank() const override { return 0; }
  int size() const override { return 2; }
  std::vector<std::string> exchange(std::string_view message) override {
    return {std::string(message), std::string(message)};
  }

  void allreduce_sum(std::span<float> values) override {
    const comm::Transfer both{1, std::as_writable_bytes(values)};
    transfer({both}, {both});
  }
  void transfer(const std::vector<comm::Transfer>& /*sends*/,
                const std::vector<comm::Transfer>& receives) override {
    std::string bytes(last_bucket.size(), '\0');
    copy_bytes_to_host(device, bytes.data(), last_bucket.data(), bytes.size());
    last_bucket_was_written.push_back(bytes.find_first_not_of('\0') != std::string::npos);
    latest = receives.at(0).bytes;
    zero_bytes(device, latest.data(), latest.size());
  }
  void enqueue(std::function<void(void*)> work) override { work(nullptr); }
  void wait() override { last_bucket = latest; }

  Device device = Device::kCpu;
  std::span<std::byte> latest;
  std::span<std::byte> last_bucket;
  std::vector<bool> last_bucket_was_written;
};

}  // namespace

using OverlapTest = DeviceTest;
ON_BOTH_DEVICES(OverlapTest);

TEST_P(OverlapTest, ABucketLeavesBeforeBackwardHasReachedTheLayersBelowIt) {
  const TemporaryDirectory scratch;
  for (const char* lanes : {"", "2"}) {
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
    for (const CompileMode& mode : {CompileMode(), CompileMode({.strict = true})}) {
      auto owner = std::make_unique<Witness>();
      Witness& witness = *owner;
      witness.device = device();
      const Hardware hardware{device(), "", std::move(owner)};
      TrainStep step(config, summary, rows, hardware, mode);
      for (int warm_up = 0; warm_up < 2; ++warm_up) step.step(witness);
      witness.last_bucket_was_written.clear();
      step.step(witness);
      EXPECT_FALSE(witness.last_bucket_was_written.front());
      EXPECT_TRUE(witness.last_bucket_was_written.back());
    }
  }
}

}  // namespace lockstep::job
