#include "base/hash.h"
#include "tests/trainer/init/guessing.h"

namespace lockstep::init {
namespace {

/// A table of a sentence, one more column, and a label.
Guess with_column(const std::string& name, const std::function<std::string(int)>& cell) {
  return guess("a.csv", lines_of("text," + name + ",label\n", 60, [&](int i) {
                 return fmt::format("{},\"{}\",{}", sentence(i), cell(i), yes_or_no(i));
               }));
}

Guess with_label(const std::string& name, const std::function<std::string(int)>& label,
                 const Request& request = {}) {
  return guess(
      "a.csv",
      lines_of("text," + name + "\n", 200, [&](int i) { return sentence(i) + "," + label(i); }),
      request);
}

TEST(Columns, EachKindGetsItsFeature) {
  const auto feature_of = [](const std::string& name, const std::function<std::string(int)>& cell) {
    return with_column(name, cell).features().back();
  };
  EXPECT_EQ(feature_of("x", [](int i) { return i % 5 == 0 ? "NA" : fmt::format("{}.5", i); }),
            "numbers: x");
  EXPECT_EQ(feature_of("x", [](int i) { return std::to_string(1 << (i % 19)); }), "long_tails: x");
  EXPECT_EQ(feature_of("UserID", [](int i) { return std::to_string(i % 9); }),
            "categories: UserID");
  EXPECT_EQ(feature_of("x", [](int i) { return i % 3 == 0 ? "New York" : "San Jose"; }),
            "categories: x");
  EXPECT_EQ(feature_of("x", [](int i) { return i % 3 == 0 ? "1" : ""; }), "categories: x");
  EXPECT_EQ(feature_of("x", [](int i) { return fmt::format("a{}|b", i % 5); }), "lists: x");
  EXPECT_EQ(feature_of("x", [](int i) { return fmt::format("[{}, 0.5]", i); }), "x: x");
  EXPECT_EQ(feature_of("x", [](int i) { return fmt::format("{:05}", i % 7 * 9000); }),
            "categories: x");
  EXPECT_EQ(feature_of("x", [](int i) { return i % 3 == 0 ? "2 kg" : "5 kg"; }), "categories: x");
  EXPECT_EQ(feature_of("x", [](int i) { return i == 7 ? "3+" : std::to_string(i % 3); }),
            "categories: x");
  EXPECT_EQ(feature_of("x", [](int i) { return fmt::format("{}%", i % 23); }), "numbers: x");
  EXPECT_EQ(feature_of("x", [](int i) { return fmt::format("${},200", 1 + i); }), "numbers: x");
  EXPECT_EQ(feature_of("x", [](int i) { return fmt::format("ร้านนี้อาหารอร่อย{}", i); }),
            "text: text, x");
  EXPECT_EQ(feature_of("x", sentence), "text: text, x");
}

TEST(Columns, UselessOnesAreLeftOutWithAReason) {
  const std::vector<std::pair<std::function<std::string(int)>, std::string>> cases = {
      {[](int) { return ""; }, "empty"},
      {[](int) { return "same"; }, "the same in every row"},
      {[](int i) { return std::to_string(100 + i * 7 % 60); }, "another value in every row"},
      {[](int i) { return fmt::format("k{:x}", i * 977); }, "another value in every row"},
      {[](int i) { return fmt::format("{} kg", i * 7 % 31); }, "numbers with units"},
      {[](int i) { return fmt::format("0.5 {}.25{}", i, i % 3 == 0 ? " 7" : ""); },
       "lists of fractions"},
      {[](int i) { return std::to_string(i % 2); }, "the label in other words"}};
  for (const auto& [cell, reason] : cases) {
    const Guess found = with_column("x", cell);
    EXPECT_THAT(found.features(), ElementsAre("text: text")) << cell(1);
    EXPECT_THAT(found.notes, HasSubstr("Left out \"x\": " + reason)) << cell(1);
  }
}

TEST(Columns, OneThatSettlesTheLabelStaysWithAWarning) {
  const Guess found = with_column("stars", [](int i) { return std::to_string(i % 4); });
  EXPECT_EQ(found.features().back(), "numbers: stars");
  EXPECT_THAT(found.notes, HasSubstr("\"stars\" alone gives the label away"));
}

TEST(Columns, ARegressionsLabelInAnotherUnitIsLeftOut) {
  const Guess found = guess("a.csv", lines_of("area,cents,price\n", 60, [](int i) {
                              return fmt::format("{},{},{}.5", i % 13, 100 * i * i + 50, i * i);
                            }));
  EXPECT_THAT(found.features(), ElementsAre("numbers: area"));
}

/// The label says whether the column's number, which comes in no order, is high.
std::string telling(const std::string& name, const std::function<std::string(int)>& cell) {
  return lines_of("kind," + name + ",label\n", 100, [&](int i) {
    const int number = i * 37 % 100;
    return fmt::format("k{},{},{}", i % 3, cell(number), number > 40 ? "high" : "low");
  });
}

TEST(Columns, OneThatPredictsAndCannotBeReadIsRefused) {
  EXPECT_THAT(refusal("a.csv", telling("mass", [](int n) { return fmt::format("{} kg", n); })),
              AllOf(HasSubstr("\"mass\" helps to predict"), HasSubstr("\"0 kg\"")));
  const std::string worded =
      telling("fee", [](int n) { return n % 8 == 1 ? "ask" : fmt::format("{}.5", n); });
  EXPECT_THAT(refusal("a.csv", worded),
              AllOf(HasSubstr("\"ask\""), HasSubstr("data.max_bad_rows=13")));
  EXPECT_EQ(guess("a.csv", worded, given("max_bad_rows: 13")).features().back(), "numbers: fee");
}

TEST(Columns, NumbersThatNeverRepeatCountIfTheyPredict) {
  const auto plain = [](int n) { return std::to_string(n); };
  EXPECT_EQ(guess("a.csv", telling("depth", plain)).features().back(), "numbers: depth");
  EXPECT_THAT(guess("a.csv", telling("order_id", plain)).features(),
              ElementsAre("categories: kind"));
  const Guess sorted = guess("a.csv", lines_of("n,kind,label\n", 90, [](int i) {
                               return fmt::format("{},k{},c{}", i, i % 4, i / 30);
                             }));
  EXPECT_THAT(sorted.features(), ElementsAre("categories: kind"));
}

TEST(Columns, WithoutAHeaderRecurringNumbersAreIdsAndATimeIsNoLabel) {
  const Guess ratings =
      guess("a.tsv", lines_of("", 600, [](int i) {
              return fmt::format("{}\t{}\t{}\t{}", 1000 + i % 41, i % 29,
                                 1 + hash_combine(i % 41, i % 29) % 5, 900'000'000 + 7919 * i);
            }));
  EXPECT_EQ(ratings.data().label(), "c3");
  EXPECT_THAT(ratings.features(),
              ElementsAre("categories: c1, c2", "numbers: c1, c2", "dates: c4"));
  const Guess amounts =
      guess("a.tsv", lines_of("", 600, [](int i) {
              return fmt::format("{}\t{}\t{}.5", i % 41, i % 29, 2 * (i % 41) + 3 * (i % 29));
            }));
  EXPECT_THAT(amounts.features(), ElementsAre("numbers: c1, c2"));
}

TEST(Columns, ListsInCellsGetTheFeaturesOfArrays) {
  const auto rows = [](const std::string& top, const char* pattern) {
    return lines_of(top, 60, [&](int i) {
      return fmt::format(fmt::runtime(pattern), i % 7, i % 3 == 0 ? "7" : "8, 9", i, i % 2);
    });
  };
  const Guess table =
      guess("a.csv", rows("tags,seen,place,label\n", R"("['t{}', 'u']","[{}]","[0.5, {}]",{})"));
  const Guess objects =
      guess("a.jsonl",
            rows("", R"({{"tags": ["t{}", "u"], "seen": [{}], "place": [0.5, {}], "label": {}}})"));
  EXPECT_THAT(table.features(), ElementsAre("categories: tags, seen", "place: place"));
  EXPECT_EQ(table.job.model().DebugString(), objects.job.model().DebugString());
  for (const int i : {0, 1})
    EXPECT_EQ(table.data().feature(i).DebugString(), objects.data().feature(i).DebugString());
}

TEST(Columns, FewCategoriesStayApartFromVeryMany) {
  const Guess found =
      guess("a.csv", lines_of("shop,visitor,label\n", 40'000, [](int i) {
              return fmt::format("s{},v{},{}", i % 51, i % 30'001, yes_or_no(i / 3));
            }));
  EXPECT_THAT(found.features(), ElementsAre("categories: shop", "many_categories: visitor"));
  EXPECT_GE(found.data().feature(1).ids().buckets(), 2 * 30'001);
}

TEST(Columns, ACutOfLongTextsIsTold) {
  const Guess found =
      with_column("body", [](int i) { return lines_of("", i == 5 ? 3000 : 1, sentence); });
  EXPECT_EQ(found.data().feature(0).text().max_tokens(), 10'000);
  EXPECT_THAT(found.notes, HasSubstr("Cuts a row's text to 10000 tokens"));
}

TEST(Columns, LibsvmHasNumbersForFewIndicesAndWeightedIdsForMany) {
  const auto with_indices = [](int count) {
    return guess("a.svm", lines_of("", 400, [&](int i) {
                   return fmt::format("{} {}:0.5 {}:{}.25", i % 2 == 0 ? "+1" : "-1", 1 + i % count,
                                      1000 + i % 3, i);
                 }));
  };
  EXPECT_THAT(with_indices(2).features(), ElementsAre("numbers: 1, 2, 1000, 1001, 1002"));
  const Guess sparse = with_indices(301);
  EXPECT_TRUE(sparse.data().feature(0).ids().weighted());
  EXPECT_EQ(sparse.job.model().layer(1).sequence_pool().pooltype(), config::SequencePool::SUM);
}

TEST(Label, GoesByNameAndThenByPlace) {
  const auto label_of = [](const std::string& header, const Request& request = {}) {
    return guess("a.csv",
                 lines_of(header, 60,
                          [](int i) { return fmt::format("{},{}.5,k{}", i % 2, i % 7, i % 5); }),
                 request)
        .data()
        .label();
  };
  EXPECT_EQ(label_of("a,b,c\n"), "c");
  EXPECT_EQ(label_of("is_fraud,b,c\n"), "is_fraud");
  EXPECT_EQ(label_of("class,Target,c\n"), "Target");
  EXPECT_EQ(label_of(""), "c1");
  EXPECT_EQ(label_of("label,b,c\n", {.label = "B"}), "b");
  EXPECT_EQ(label_of("a,b,c\n", {.task = Task::kRegression}), "b");
}

TEST(Label, ItsValuesDecideTheTaskUnlessTheUserDoes) {
  const auto stars = [](int i) { return std::to_string(i % 5); };
  const auto many = [](int i) { return std::to_string(i % 40); };
  EXPECT_EQ(with_label("v", yes_or_no).task(), Task::kBinary);
  EXPECT_EQ(with_label("v", stars).task(), Task::kClasses);
  EXPECT_EQ(with_label("v", many).task(), Task::kRegression);
  EXPECT_EQ(with_label("label", many).task(), Task::kClasses);
  EXPECT_EQ(with_label("v", yes_or_no, {.task = Task::kClasses}).task(), Task::kClasses);
  EXPECT_EQ(with_label("v", stars, {.task = Task::kRegression}).task(), Task::kRegression);
  EXPECT_EQ(with_label("v", stars, {.task = Task::kNextToken}).task(), Task::kNextToken);
}

TEST(Label, AmountsWithUnitsAreNotPassedOver) {
  const std::string table = lines_of("rooms,area,rent\n", 40, [&](int i) {
    return fmt::format("{},{},{} a month", i % 3, i % 7, 10 * i);
  });
  EXPECT_THAT(refusal("a.csv", table),
              HasSubstr(R"(the label, "rent", has values such as "0 a month")"));
}

TEST(Label, AmountsWithWordsAmongThemAreNoClasses) {
  for (const char* name : {"fee", "label"}) {
    for (const int worded : {1, 6}) {
      const std::string table = lines_of(fmt::format("text,{}\n", name), 200, [&](int i) {
        return sentence(i) + ',' + (i % 10 < worded ? "ask us" : std::to_string(500 + 7 * i));
      });
      const std::string allowance = std::to_string(20 * worded);
      EXPECT_THAT(refusal("a.csv", table),
                  AllOf(HasSubstr("\"ask us\""), HasSubstr("data.max_bad_rows=" + allowance)));
      EXPECT_EQ(guess("a.csv", table, given("max_bad_rows: " + allowance)).task(),
                Task::kRegression);
    }
  }
  EXPECT_THAT(with_label("v", [](int i) { return i % 4 == 0 ? "other" : std::to_string(i % 4); })
                  .summary.label(),
              ElementsAre("1", "2", "3", "other"));
}

TEST(Label, SpellingsCountAsOneAndGapsAsNone) {
  const auto spelled = [](int i) { return std::array{"Cat", "cat", "cat", "dog", "n/a"}[i % 5]; };
  const Guess found = with_label("v", spelled);
  EXPECT_EQ(found.task(), Task::kBinary);
  EXPECT_THAT(found.summary.label(), ElementsAre("cat", "dog"));
  EXPECT_EQ(found.data().max_bad_rows(), 40);
  EXPECT_THAT(with_label("v", spelled, given("exact_labels: true")).summary.label(),
              ElementsAre("Cat", "cat", "dog", "n/a"));
  EXPECT_THAT(error_of([] { with_label("label", [](int i) { return i % 2 == 0 ? "Ok" : "OK"; }); }),
              HasSubstr("nothing to learn"));
}

TEST(Label, NoneAndNaMustBeSettled) {
  for (const std::string word : {"None", "NA"}) {
    const auto label = [&](int i) { return i % 3 == 0 ? word : yes_or_no(i); };
    EXPECT_THAT(error_of([&] { with_label("v", label); }),
                AllOf(HasSubstr(quote(word)), HasSubstr("data.exact_labels")));
    EXPECT_THAT(with_label("v", label, given("exact_labels: true")).summary.label(),
                ElementsAre(word, "no", "yes"));
    EXPECT_THAT(with_label("v", label, given("exact_labels: false")).summary.label(),
                ElementsAre("no", "yes"));
  }
}

TEST(Label, ThePositiveOneIsTheNamedOrElseTheRarer) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"good", "broken", "broken"},   {"broken", "good", "good"},
      {"ja", "nein", "ja"},           {"fraud", "ok", "fraud"},
      {"click", "no_click", "click"}, {"1", "0", "1"},
      {"attack", "normal", "attack"}, {"10", "9", "10"}};
  for (const auto& [common, rare, positive] : cases) {
    const Guess found = with_label("v", [&](int i) { return i % 5 == 0 ? rare : common; });
    EXPECT_EQ(found.summary.label(1), positive);
    EXPECT_THAT(found.notes, HasSubstr("the probability of " + quote(positive)));
  }
  EXPECT_EQ(with_label("v", yes_or_no, given("positive_label: 'no'")).summary.label(1), "no");
}

TEST(Label, OneThatDoesNotSuitIsRefused) {
  const std::string table = lines_of(
      "text,kind,one\n", 30, [](int i) { return fmt::format("{},k{},x", sentence(i), i % 3); });
  const auto error = [&](const Request& request) { return refusal("a.csv", table, request); };
  EXPECT_THAT(error({.label = "knid"}), HasSubstr("no column \"knid\"; did you mean \"kind\"?"));
  EXPECT_THAT(error({.label = "one"}), HasSubstr("is \"x\" in every row"));
  EXPECT_THAT(error({.label = "text"}), HasSubstr("another value in nearly every row"));
  EXPECT_THAT(error({.label = "kind", .task = Task::kBinary}), HasSubstr("needs two labels"));
  EXPECT_THAT(error({.label = "kind", .task = Task::kRegression}), HasSubstr("has \"k0\""));
  EXPECT_THAT(error({.label = "kind", .task = Task::kNextToken}),
              HasSubstr("--label does not apply"));
  EXPECT_THAT(refusal("a.csv", lines_of("id,label\n", 30,
                                        [](int i) { return fmt::format("{},{}", i, i % 2); })),
              HasSubstr("no column to predict \"label\" from; left out are \"id\""));
}

}  // namespace
TEST(Columns, RatingsOfItemsByUsersGetTwoTowers) {
  const auto ratings = [](const std::string& header, const std::string& more = "") {
    return lines_of(header + '\n', 900, [&](int i) {
      return fmt::format("{},{},{}{}", 1 + i * i % 61, 1 + i % 37, 1 + i * i * i % 5,
                         more.empty() ? "" : fmt::format(",{}{}", more, i % 3));
    });
  };
  const Guess towers = guess("a.csv", ratings("item_id,user_id,rating"));
  EXPECT_EQ(towers.task(), Task::kRegression);
  EXPECT_THAT(towers.features(), ElementsAre("user: user_id", "item: item_id"));
  EXPECT_THAT(towers.text, HasSubstr("dot {}"));
  for (const char* header : {"USERID,MOVIEID,RATING", "uid,iid,rating", "user,movie,stars",
                             "User-ID,ISBN,Book-Rating", "user_id,item_id,score"})
    EXPECT_THAT(guess("a.csv", ratings(header)).text, HasSubstr("dot {}")) << header;
  EXPECT_THAT(guess("a.csv", ratings("movieId,customerId,rating")).features(),
              ElementsAre("user: customerId", "item: movieId"));

  for (const Guess& other :
       {guess("a.csv", ratings("item_id,user_id,rating,genre", "g")),
        guess("a.csv", ratings("city_id,cuisine_id,rating")),
        guess("a.csv", ratings("item_id,user_id,rating"), {.task = Task::kClasses})})
    EXPECT_THAT(other.text, Not(HasSubstr("dot {}")));
}

}  // namespace lockstep::init
