#include <numeric>
#include <set>

#include "tests/trainer/support/devices.h"

namespace lockstep {

using TensorTest = DeviceTest;
ON_BOTH_DEVICES(TensorTest);

TEST_P(TensorTest, ACloneSharesNothing) {
  const Tensor original = floats({2, 2}, {1, 2, 3, 4});
  const Tensor copy = original.clone();
  original.upload(Floats{0, 0, 0, 0});
  EXPECT_THAT(values(copy), ElementsAre(1, 2, 3, 4));
  EXPECT_NE(copy.id(), original.id());
}

TEST_P(TensorTest, OffsetsAreCheckedWhereTheyEnter) {
  const auto error = [](const std::vector<Ints>& levels) {
    return error_of([&] { ragged(levels, {}); });
  };
  EXPECT_THAT(error({}), HasSubstr("one or two levels"));
  EXPECT_THAT(error({{0, 1}, {0, 1}, {0, 1}}), HasSubstr("one or two levels"));
  EXPECT_THAT(error({{1, 2}}), HasSubstr("start at 0"));
  EXPECT_THAT(error({{0, 3, 2}}), HasSubstr("2 follows 3"));
  EXPECT_THAT(error({{0, 3}, {0, 1, 2}}), HasSubstr("2 sequences do not fit the 3"));
  EXPECT_THAT(error_of([] { Tensor::from(ragged({{0, 3}}, {}), Floats{1, 2}); }),
              HasSubstr("3 elements, not 2"));
}

TEST_P(TensorTest, MisuseIsAnErrorAndNotACrash) {
  const Tensor x = floats({1}, {1});
  EXPECT_THAT(error_of([&] { x.data<int32_t>(); }), HasSubstr("cannot use F32[1] as I32"));
  EXPECT_THAT(error_of([&] { x.with_memory(nullptr).item(); }), HasSubstr("placeholder"));
}

TEST_P(TensorTest, FreedMemoryIsReused) {
  const size_t before = memory_use(device()).live_bytes;
  const std::byte* first = allocate(device(), 1000).get();
  EXPECT_EQ(memory_use(device()).live_bytes, before);
  if (allocates_each_tensor(device())) return;  // The pool is turned off.
  EXPECT_EQ(allocate(device(), 1001).get(), first);
}

TEST_P(TensorTest, APartKeepsItsArenaAlive) {
  const size_t before = memory_use(device()).live_bytes;
  Arena arena(device(), 512);
  Memory part = arena.part(256, 4);
  EXPECT_EQ(arena.part(256, 4), part);
  EXPECT_NE(arena.part(0, 4), part);
  EXPECT_TRUE(arena.holds(part));
  EXPECT_FALSE(Arena(device(), 512).holds(part));
  EXPECT_FALSE(Arena().holds(nullptr));
  arena = {};
  EXPECT_GT(memory_use(device()).live_bytes, before);
  part = nullptr;
  EXPECT_EQ(memory_use(device()).live_bytes, before);
}

TEST_P(TensorTest, TheSourceOfAnUploadMayChangeAtOnce) {
  // Small and large ones, which together go round the GPU's ring of 16 MiB several times.
  const std::vector<int64_t> sizes = {1, 70001, 3, 1 << 20, 5000003, 33, 900001, 900001, 7};
  Ints source;
  Tensors uploaded;
  for (size_t i = 0; i < 2 * sizes.size(); ++i) {
    source.resize(sizes[i % sizes.size()]);
    std::iota(source.begin(), source.end(), i);
    uploaded.push_back(
        Tensor::from(Spec::dense({std::ssize(source)}, device(), DType::kI32), source));
  }
  for (size_t i = 0; i < uploaded.size(); ++i) {
    source.resize(sizes[i % sizes.size()]);
    std::iota(source.begin(), source.end(), i);
    EXPECT_TRUE(uploaded[i].to_vector<int32_t>() == source) << i;
  }
}

TEST_P(TensorTest, AnUploadFollowsTheWorkThatStillReadsItsTarget) {
  for (const int64_t size : {3, 100000}) {  // Large ones cross the bus on another stream.
    const Tensor x = floats({size}, Floats(size, 1));
    EXPECT_EQ(values(x), Floats(size, 1));
    const Tensor before = x.clone();
    x.upload(Floats(size, 2));
    EXPECT_TRUE(values(before) == Floats(size, 1)) << size;
    EXPECT_TRUE(values(x) == Floats(size, 2)) << size;
  }
}

TEST_P(TensorTest, AViewSharesMemoryAndStaysInsideIt) {
  const Tensor whole = floats({4}, {1, 2, 3, 4});
  whole.view(1, Spec::dense({2}, device())).upload(Floats{7, 8});
  EXPECT_THAT(values(whole), ElementsAre(1, 7, 8, 4));
  EXPECT_THAT(error_of([&] { whole.view(3, Spec::dense({2}, device())); }), HasSubstr("no room"));
}

TEST_P(TensorTest, Bf16TakesHalfTheMemoryAndRoundsToEven) {
  const Tensor x =
      Tensor::from(Spec::dense({3}, device(), DType::kBf16), Floats{1 + 0x1p-8F, 1 + 0x3p-8F, -3});
  EXPECT_EQ(x.bytes().size(), 6);
  EXPECT_THAT(values(x), ElementsAre(1, 1 + 0x1p-6F, -3));
}

TEST_P(TensorTest, ThePoolKeepsOnlyBlocksThatAreInUse) {
  if (allocates_each_tensor(device())) GTEST_SKIP() << "the pool is turned off";
  constexpr size_t kOften = 1 << 20;
  release_spare_memory(device());
  allocate(device(), 4 * kOften);
  for (int step = 0; step < 2; ++step) {
    allocate(device(), kOften);
    release_idle_memory(device());
  }
  EXPECT_EQ(memory_use(device()).spare_bytes, kOften);
}

TEST_P(TensorTest, OutgrownArenasAndScratchGoBackAtOnce) {
  Stream& stream = Stream::of(device());
  stream.recycle_scratch();
  const MemoryUse before = memory_use(device());
  const size_t size = stream.scratch_arena().size() + (size_t{1} << 20);
  for (size_t times = 1; times <= 8; ++times) {
    EXPECT_EQ(Arena(device(), times * size).size(), times * size);
    stream.scratch<char>(times * size);
    stream.recycle_scratch();
  }
  EXPECT_EQ(memory_use(device()).spare_bytes, before.spare_bytes);
  EXPECT_LT(memory_use(device()).live_bytes, before.live_bytes + 13 * size);
}

TEST(Ladder, HasFewRungsAndWastesAtMostAQuarter) {
  std::set<int64_t> rungs;
  for (int64_t count = 16; count <= 4096; ++count) {
    const int64_t capacity = ladder_capacity(count);
    EXPECT_TRUE(capacity >= count && 4 * capacity <= 5 * count) << count;
    rungs.insert(capacity);
  }
  EXPECT_EQ(rungs.size(), 33);
}

}  // namespace lockstep
