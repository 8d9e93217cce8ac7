// Which rows a feature's values get, and what the layers of a recommender make of them.

#include <numeric>

#include "base/local_files.h"
#include "tests/support/thread_communicator.h"
#include "tests/support/thread_ranks.h"
#include "tests/trainer/support/devices.h"
#include "trainer/data/corpus.h"
#include "trainer/train/memory_need.h"
#include "trainer/train/row_exchange.h"

namespace lockstep::job {

class TablesTest : public testing::Test {
 protected:
  using Overrides = std::vector<std::string>;

  /// An item, and those that came before it.
  config::LoadedJob parse(Overrides overrides) const {
    overrides.push_back("data.train=" + write_file(scratch_ / "rows.csv",
                                                   "item,seen,label\n7,8|9,1\n8,7,2\n7.0,5|7,4\n"));
    return config::parse_job(R"(
        data {
          feature { name: "item" ids {} }
          feature { name: "seen" ids { separator: "|" } }
        }
        model {
          layer { name: "items" input: "item" embedding { dim: 4 } }
          layer { name: "a" sequence_pool {} }
          layer { input: "seen" embedding { shared_with: "items" } }
          layer { name: "b" sequence_pool {} }
          layer { input: ["a", "b"] dot {} }
          loss: SQUARED_ERROR
        }
        optimizer { adam {} learning_rate: 1 })",
                             "job", overrides);
  }

  void load(const Overrides& overrides) {
    config_ = parse(overrides);
    const data::Corpus corpus(config_, data::Cache(scratch_ / "cache"), 1);
    summary_ = corpus.summary();
    batch_ = corpus.encode(summary_).train.batch(std::vector<int64_t>{0, 1, 2}, Device::kCpu);
  }
  std::string error_with(const Overrides& overrides) {
    return error_of([&] {
      load(overrides);
      const ModelOutline outline(config_, summary_);
    });
  }
  Ints ids(int feature) const { return batch_.features[feature].to_vector<int32_t>(); }

  static Overrides for_both(const std::string& setting) {
    return {"data.feature[0].ids." + setting, "data.feature[1].ids." + setting};
  }

  TemporaryDirectory scratch_;
  config::LoadedJob config_;
  data::Summary summary_;
  data::Batch batch_;
};

TEST_F(TablesTest, FeaturesThatShareATableGiveEqualValuesEqualIds) {
  // With four rows for four values, some that collide have been moved.
  for (const Overrides& overrides :
       {Overrides(), for_both("buckets=4"), for_both("vocabulary=true")}) {
    load(overrides);
    const Ints items = ids(0);
    EXPECT_THAT(ids(1), ElementsAre(items[1], testing::_, items[0], testing::_, items[0]));
    EXPECT_EQ(items[2], items[0]);
    EXPECT_NE(items[1], items[0]);
    EXPECT_EQ(ModelOutline(config_, summary_).parameters.size(), 1);
  }
  load({"model.layer[2].embedding={dim:4}", "model.layer[2].embedding.shared_with="});
  EXPECT_NE(ids(1)[0], ids(0)[1]);
}

TEST_F(TablesTest, AVocabularyHasEachValueWithTheCommonestFirst) {
  load(for_both("vocabulary=true"));
  EXPECT_THAT(summary_.vocabulary(0).token(), ElementsAre("7", "8", "5", "9"));
  EXPECT_THAT(ids(1), ElementsAre(2, 4, 1, 3, 1));

  Overrides rare = for_both("vocabulary=true");
  std::ranges::copy(for_both("min_count=2"), std::back_inserter(rare));
  load(rare);
  EXPECT_THAT(ids(1), ElementsAre(2, 0, 1, 0, 1));

  load({"data.feature[1].ids={columns:['item','seen'] separator:'|' vocabulary:true}",
        "model.layer[2].embedding={dim:4}", "model.layer[2].embedding.shared_with="});
  EXPECT_THAT(summary_.vocabulary(1).token(),
              ElementsAre("item=7", "seen=7", "item=8", "seen=5", "seen=8", "seen=9"));
}

TEST_F(TablesTest, DotMultipliesTheRowsOfItsInputs) {
  load(for_both("vocabulary=true"));
  Network model(config_, summary_, batch_);
  Floats table(20);
  std::iota(table.begin(), table.end(), 0.0F);
  model.parameters()[0].tensor.upload(table);
  // Rows 1 and the mean of 2 and 4; 2 and 1; 1 and the mean of 3 and 1.
  EXPECT_THAT(values(model(batch_.features)[0]), ElementsAre(302, 214, 214));
}

TEST_F(TablesTest, SettingsThatCannotBeMeantAreNamed) {
  const std::vector<std::pair<Overrides, std::string>> cases = {
      {{"model.layer[2].embedding.shared_with=a"}, R"(named "a"; it can name items)"},
      {{"model.layer[2].embedding.dim=5"}, "is 5, and the table that it shares has 4"},
      {{"model.layer[2].embedding.init_range=1"}, "belongs to the layer whose table it shares"},
      {{"model.layer[0].embedding.dim="}, "embedding.dim: is missing"},
      {{"data.feature[1].ids.buckets=99"}, "differ in `buckets`, which is 262144 and 99"},
      {{"data.feature[1].text={}"}, "features of different kinds"},
      {{"data.feature[1].ids={columns:['item','seen']}"}, "give it `shared: true`"},
      {{"data.feature[0].ids={vocabulary:true buckets:9}"}, "is for hashed ids"},
      {{"data.feature[0].ids.min_count=2"}, "needs `vocabulary: true`"},
      {for_both("buckets=3000000000"), "set train.shard: TABLES"},
      {{"model.layer[4].linear={tied_to:'embedding_1'}", "train.shard=TABLES"}, "is tied to it"},
      {{"model.layer[3].linear={units:4}"}, "have different rows"},
      {{"model.layer[3].flatten={length:2}"}, R"("a" has 4 values and "b" has 8)"},
      {{"model.layer[2].embedding={dim:2}",
        "model.layer[2].embedding.shared_with=", "model.layer[4].interact={}"},
       R"("a" has vectors of 4 and "b" of 2)"},
      {{"model.layer[4].interact={dim:3}"}, "cannot cut the 4 values of \"a\" into vectors of 3"}};
  for (const auto& [overrides, message] : cases)
    EXPECT_THAT(error_with(overrides), HasSubstr(message));
}

TEST_F(TablesTest, IdsPast32BitsReachTheirOwners) {
  constexpr int kRanks = 40;
  Overrides wide = for_both("buckets=68719476736");
  wide.emplace_back("train.shard=TABLES");
  load(wide);
  const std::vector<int64_t> seen = batch_.features[1].to_vector<int64_t>();
  ASSERT_GT(std::ranges::max(seen), int64_t{1} << 32);
  const ModelOutline outline(config_, summary_);
  on_ranks(kRanks, [&](Group& group) {
    std::vector<ShardedTable> tables = outline.model.sharded_tables();
    const RowSplit split = tables[0].split = tables[0].split.of_rank(group.rank(), kRanks);
    // A row holds its own place.
    const RowSource source = [&](const Tensor& rows) {
      std::vector<int64_t> places;
      for (const int32_t row : rows.to_vector<int32_t>())
        places.insert(places.end(), 2, split.places().begin + row);
      return Tensor::from(rows.spec().with_rows_of({4}), load_all<float>(bytes_of(places)));
    };
    const Hardware hardware{.communicator = std::make_unique<ThreadCommunicator>(group)};
    RowExchange exchange(tables, hardware, group, {&batch_, 1}, 1);
    exchange.fetch({source});
    const Tensors inputs = exchange.inputs_for(0);
    EXPECT_EQ(inputs[0].rows(), 4);
    const std::vector<int64_t> places = load_all<int64_t>(bytes_of(values(inputs[0])));
    for (size_t i = 0; const int32_t number : inputs[2].to_vector<int32_t>())
      EXPECT_EQ(places[2 * number], split.place_of(seen[i++]));
  });
}

TEST_F(TablesTest, AModelThatCannotFitIsToldHowManyRanksWouldDo) {
  const auto lack = [&](uint64_t bytes, int ranks, int sharers = 0) {
    return find_lack_of_memory(config_.job, ModelOutline(config_, summary_),
                               {Device::kCpu, bytes, "a test", sharers}, ranks)
        .value_or("");
  };
  Overrides large = for_both("buckets=1000000000");  // 48 GB, with Adam's moments.
  load(large);
  EXPECT_THAT(
      lack(10'000'000'000, 8),
      AllOf(HasSubstr("take 48.0 GB on a rank, which has room for 10.0 GB (a test)"),
            HasSubstr("6 ranks with as much memory each would do, with train.shard: TABLES")));
  EXPECT_THAT(lack(50'000'000, 1),
              HasSubstr("at most 512 can share its tables, and each would hold 93.8 MB"));
  EXPECT_THAT(lack(10'000'000'000, 4, 4), AllOf(HasSubstr("6 ranks"), HasSubstr("2 such hosts")));
  large.emplace_back("train.shard=TABLES");
  load(large);
  EXPECT_THAT(lack(10'000'000'000, 4), HasSubstr("take 12.0 GB"));
  EXPECT_EQ(lack(10'000'000'000, 5), "");

  large = for_both("buckets=5000000000");
  large.emplace_back("train.shard=TABLES");
  load(large);
  EXPECT_THAT(lack(UINT64_MAX, 2), AllOf(HasSubstr("2500000000 rows"), HasSubstr("3 ranks")));
}

}  // namespace lockstep::job
