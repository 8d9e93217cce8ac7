#include "tests/support/checks.h"
#include "tests/support/thread_ranks.h"

namespace lockstep {

TEST(Group, GathersResultsInRankOrder) {
  on_ranks(3, [](Group& group) {
    EXPECT_THAT(group.gather([&] { return std::string(group.rank(), 'x'); }),
                ElementsAre("", "x", "xx"));
    EXPECT_EQ(group.from_leader([&] { return std::to_string(group.rank()); }), "0");
  });
}

TEST(Group, OneRanksErrorReachesAllAndNamesIt) {
  on_ranks(3, [](Group& group) {
    const auto fail_on_two = [&] {
      if (group.rank() == 2) throw DivergedError("boom");
    };
    EXPECT_EQ(error_of([&] { group.together(fail_on_two); }, ExitCode::kDiverged), "rank 2: boom");
    EXPECT_EQ(error_of([&] { group.together([] { throw InputError("all"); }); }), "all");
  });
}

}  // namespace lockstep
