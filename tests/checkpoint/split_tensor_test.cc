// Tensors whose rows the ranks divide, on their way into and out of checkpoints.

#include "base/bytes.h"
#include "base/local_files.h"
#include "checkpoint/describe.h"
#include "checkpoint/directories.h"
#include "checkpoint/draft.h"
#include "checkpoint/export.h"
#include "tests/support/checks.h"
#include "tests/support/thread_ranks.h"

namespace lockstep::checkpoint {

/// The table has several chunks, and its element (id, j) is 3 * id + j.
class SplitTensorTest : public testing::Test {
 protected:
  static constexpr int64_t kRows = 400'001;

  static std::vector<float> rows_of(const RowSplit& split) {
    std::vector<float> values;
    for (int64_t shard = split.owned.begin; shard < split.owned.end; ++shard) {
      for (int64_t id = shard; id < split.rows; id += split.shards) {
        for (int64_t j = 0; j < 3; ++j) values.push_back(static_cast<float>(3 * id + j));
      }
    }
    return values;
  }

  /// One shard stands for a table that is whole.
  static Buffer table(std::vector<float>& values, const RowSplit& split) {
    const std::span bytes(reinterpret_cast<char*>(values.data()), values.size() * sizeof(float));
    Buffer buffer{"", "table", DType::kF32, {kRows, 3}, bytes};
    if (split.shards > 1) buffer.split = split;
    return buffer;
  }

  Reader write(int64_t shards, int ranks) const {
    const std::string path = scratch_ / fmt::format("{}on{}", shards, ranks);
    on_ranks(ranks, [&](Group& group) {
      const RowSplit split = RowSplit{kRows, shards}.of_rank(group.rank(), ranks);
      std::vector<float> values = rows_of(split);
      std::string bias(8, '\0');
      write_checkpoint(local_file_system(), group, path, {},
                       {table(values, split), {"", "bias", DType::kF32, {2}, bias}}, {}, 1 << 20);
    });
    return {local_file_system(), path};
  }

  static bool restores(const Reader& stored, const RowSplit& split) {
    std::vector<float> values(split.local_rows() * 3);
    stored.restore({table(values, split)});
    return values == rows_of(split);
  }

  TemporaryDirectory scratch_;
};

TEST_F(SplitTensorTest, TheFilesDoNotDependOnTheRanksAndHoldTheWholeTable) {
  const Reader whole = write(1, 1);
  const Reader alone = write(16, 1);
  for (const int ranks : {3, 17})
    EXPECT_EQ(write(16, ranks).manifest().checksum(), alone.manifest().checksum());
  EXPECT_THAT(differences(alone, whole), IsEmpty());
  export_model(local_file_system(), whole, scratch_ / "a");
  export_model(local_file_system(), alone, scratch_ / "b");
  EXPECT_TRUE(read_file(scratch_ / "a/model.safetensors") ==
              read_file(scratch_ / "b/model.safetensors"));
}

TEST_F(SplitTensorTest, AnyLayoutIsRestoredIntoAnyOther) {
  for (const int64_t stored_shards : {1, 16}) {
    const Reader stored = write(stored_shards, stored_shards == 1 ? 1 : 5);
    EXPECT_TRUE(restores(stored, {kRows, 1, {0, 1}}));
    for (const int64_t shards : {16, 64}) {
      for (int rank = 0; rank < 3; ++rank)
        EXPECT_TRUE(restores(stored, RowSplit{kRows, shards}.of_rank(rank, 3))) << shards;
    }
  }
}

TEST_F(SplitTensorTest, ASaveThatWasCutShortIsRemovedWhole) {
  const std::string path = write(16, 2).path();
  local_file_system().remove(join_path(path, kManifestFile));
  remove_scratch(local_file_system(), path);
  EXPECT_THAT(local_file_system().list(scratch_.path()), IsEmpty());
}

TEST_F(SplitTensorTest, ARankReadsOnlyItsOwnFilesAndChecksThose) {
  const Reader stored = write(16, 2);
  damage_file(join_path(stored.path(), "table-00009.safetensors"));
  EXPECT_TRUE(restores(stored, RowSplit{kRows, 16}.of_rank(0, 2)));
  const auto message = HasSubstr("table-00009.safetensors does not match its checksum");
  EXPECT_THAT(error_of([&] { restores(stored, RowSplit{kRows, 16}.of_rank(1, 2)); }), message);
  EXPECT_THAT(error_of([&] { stored.verify(); }), message);
  EXPECT_THAT(error_of([&] { export_model(local_file_system(), stored, scratch_ / "a"); }),
              message);
}

}  // namespace lockstep::checkpoint
