#include "comm/deadline.h"
#include "comm/devices.h"
#include "tests/support/checks.h"
#include "tests/support/thread_ranks.h"

namespace lockstep::comm {
namespace {

/// A whole card, or a MIG slice of the card `bus_id`.
Gpu gpu(const std::string& uuid, const std::string& bus_id = "") {
  return {.uuid = uuid, .bus_id = bus_id.empty() ? uuid : bus_id};
}

}  // namespace

TEST(ChooseGpu, GivesEachLocalRankItsOwnWhetherItSeesAllOrOne) {
  on_ranks(4, [](Group& group) {
    const std::string host = group.rank() < 2 ? "first" : "second";
    const int local_rank = group.rank() % 2;
    EXPECT_EQ(choose_gpu(group, {{gpu("A"), gpu("B")}}, host, local_rank, false), local_rank);
    EXPECT_EQ(choose_gpu(group, {{gpu(std::to_string(group.rank()))}}, host, local_rank, false), 0);
  });
}

TEST(ChooseGpu, RefusesToShareUnlessAsked) {
  on_ranks(3, [](Group& group) {
    const VisibleGpus two{{gpu("A"), gpu("B")}};
    EXPECT_THAT(error_of([&] { choose_gpu(group, two, "h", group.rank(), false); }),
                HasSubstr("ranks 0 and 2 would both use A on h"));
    EXPECT_EQ(choose_gpu(group, two, "h", group.rank(), true), group.rank() % 2);
    EXPECT_THAT(error_of([&] { choose_gpu(group, {.why_none = "no driver"}, "h", 0, true); }),
                HasSubstr("no driver"));
  });
}

TEST(ChooseGpu, RefusesSlicesOfOneCardUnlessAsked) {
  on_ranks(2, [](Group& group) {
    const VisibleGpus slice{{gpu(std::to_string(group.rank()), "0000:17:00")}};
    EXPECT_THAT(error_of([&] { choose_gpu(group, slice, "h", group.rank(), false); }),
                HasSubstr("ranks 0 and 1 have MIG slices of one card, 0000:17:00 on h"));
    EXPECT_EQ(choose_gpu(group, slice, "h", group.rank(), true), 0);
  });
}

TEST(Deadline, APollGivesUp) {
  EXPECT_EQ(error_of([] { poll_until(Seconds(0.01), "Godot", [] { return false; }); },
                     ExitCode::kFailure),
            "gave up after 0.01 s of waiting for Godot");
}

TEST(DeadlineDeathTest, EndsAProcessThatStaysArmedAndNoOther) {
  const auto block = [](bool disarms) {
    ExitDeadline deadline("an abort", ExitCode::kStopped);
    deadline.arm(Seconds(disarms ? 0.3 : 0.01));
    if (disarms) deadline.disarm();
    std::this_thread::sleep_for(Seconds(disarms ? 0.6 : 600));
  };
  EXPECT_EXIT(block(false), testing::ExitedWithCode(75), "after 0.01 s of waiting for an abort");
  block(true);
}

}  // namespace lockstep::comm
