#include "base/text.h"
#include "tests/support/fixtures.h"
#include "tests/trainer/data/corpus_test.h"
#include "trainer/data/tags.h"

namespace lockstep::data {

using testing::FloatEq;
using testing::Pointwise;

using LabelListsTest = CorpusTest;

TEST_F(LabelListsTest, EverySpellingOfASetGivesTheSameTargets) {
  load(text_feature() + "label_separator: '|'", "text,y\nt,b | a\nu,\"['A', 'c']\"\nv,\nw,c|c|a\n",
       "text,y\nx,new|b\n", "MULTI_LABEL");
  EXPECT_THAT(summary_.label(), ElementsAre("a", "b", "c"));
  EXPECT_THAT(all_of(*train_).labels.to_vector<float>(),
              ElementsAre(1, 1, 0, 1, 0, 1, 0, 0, 0, 1, 0, 1));
  const Batch valid = all_of(*valid_);
  EXPECT_THAT(valid.labels.to_vector<float>(), ElementsAre(0, 1, 0));
  EXPECT_EQ(valid.unknown_labels.size(), 1);
}

TEST_F(LabelListsTest, PythonsTuplesAndSetsAreListsOfLabels) {
  load(text_feature(), "text,y\nt,\"('a',)\"\nu,\"{'b', 'a'}\"\nv,set()\nw,(c)\n", "",
       "MULTI_LABEL");
  EXPECT_THAT(summary_.label(), ElementsAre("(c)", "a", "b"));
  EXPECT_THAT(all_of(*train_).labels.to_vector<float>(),
              ElementsAre(0, 1, 0, 0, 1, 1, 0, 0, 0, 1, 0, 0));
}

TEST_F(LabelListsTest, ListsThatCannotBeSetsAreRefused) {
  EXPECT_THAT(load_error(text_feature(), "text,y\nt,\"[0, 1]\"\nu,\"[0, 0]\"\n", "MULTI_LABEL"),
              HasSubstr("has a 0 or a 1 for each label"));
  EXPECT_THAT(error_of([&] {
                load(text_feature(), "text,y\nt,a\nu,b\n", "text,y\nv,a\nw,b;a\n", "MULTI_LABEL");
              }),
              HasSubstr("Set data.label_separator to \";\""));
  EXPECT_THAT(load_error(text_feature(), "text,y\nt,\"[0, 1, 0]\"\n", "MULTI_LABEL"),
              HasSubstr("has a 0 or a 1 for each label"));
  EXPECT_THAT(load_error(text_feature(), "text,y\nt,\nu,[]\n", "MULTI_LABEL"),
              HasSubstr("is empty in every row"));
  EXPECT_THAT(
      load_error("feature { name: 'text' text {} }", "__label__a __label__b t\n"),
      HasSubstr("has 2 values, and a row can have only one, unless model.loss is MULTI_LABEL"));
}

TEST_F(LabelListsTest, TheOnlyRowWithALabelIsNeverHeldOut) {
  std::string rows = "text,y\n";
  for (int row = 0; row < 60; ++row)
    rows += fmt::format("t{0},all|own{1}\n", row, row < 30 ? row : 0);
  load(text_feature() + "label_separator: '|' valid_fraction: 0.5", rows, "", "MULTI_LABEL");
  EXPECT_EQ(summary_.label_size(), 31);
  EXPECT_GE(valid_->size(), 14);
}

TEST_F(LabelListsTest, BalancedClassesWeighAlikeAndTheMeanIsOne) {
  const std::string rows = "text,y,w\nt,a,1\nu,a,2\nv,a,3\nw,b,2\n";
  const auto weights = [&] { return all_of(*train_).weights.to_vector<float>(); };
  load(text_feature() + "class_weights: BALANCED", rows);
  EXPECT_THAT(weights(), Pointwise(FloatEq(), Floats{2 / 3.0F, 2 / 3.0F, 2 / 3.0F, 2}));
  load(text_feature() + "weight: 'w'", rows, "text,y\nx,a\n");
  EXPECT_THAT(weights(), ElementsAre(0.5, 1, 1.5, 1));
  load(text_feature() + "weight: 'w' class_weights: BALANCED", rows, "", "BINARY_CROSS_ENTROPY");
  EXPECT_THAT(weights(), Pointwise(FloatEq(), Floats{1 / 3.0F, 2 / 3.0F, 1, 2}));
  // Each label's rows weigh as much as those without it.
  load(text_feature() + "class_weights: BALANCED", rows, "", "MULTI_LABEL");
  EXPECT_THAT(weights(), Pointwise(FloatEq(), Floats{1 / 3.0F, 1, 1 / 3.0F, 1, 1 / 3.0F, 1, 1, 3}));
}

TEST_F(LabelListsTest, WeightsAreCheckedAndAreThePartOfTheRowsThatAResumeCompares) {
  const std::string settings = text_feature() + "weight: 'w'";
  for (const char* weight : {"-1", "", "heavy"}) {
    EXPECT_THAT(load_error(settings, fmt::format("text,y,w\nt,a,1\nu,b,{}\n", weight)),
                HasSubstr("t.csv:3: column \"w\""));
  }
  EXPECT_THAT(load_error(settings, "text,y,w\nt,a,0\nu,b,0\n"),
              HasSubstr("is 0 in every training row"));
  load(settings, "text,y,w\nt,a,1\nu,b,2\n");
  const uint64_t before = summary_.fingerprint();
  load(settings, "text,y,w\nt,a,2\nu,b,1\n");
  EXPECT_NE(summary_.fingerprint(), before);
}

TEST_F(LabelListsTest, CharacterNgramsFollowEachWord) {
  load(text_feature("char_ngrams { min: 1 max: 3 }"), "text,y\nÉa,a\n");
  std::vector<std::string> tokens;
  for (const int32_t id : ids()) tokens.push_back(summary_.vocabulary(0).token(id - 1));
  EXPECT_THAT(tokens, ElementsAre("éa", " <é", " <éa", " é", " éa", " éa>", " a", " a>"));
}

TEST_F(LabelListsTest, AllFeaturesOfASentenceShareItsWords) {
  load(text_feature() +
           "tagging: true feature { name: 'parts' text { columns: 'text' buckets: 9 char_ngrams { "
           "min: 3 max: 3 } } }",
       "text,y\nNew York!,B I\n\"['a b', 'new']\",\"['O', 'O']\"\n");
  EXPECT_THAT(summary_.vocabulary(0).token(), ElementsAre("new", "a b", "york!"));
  const Batch batch = all_of(*train_);
  EXPECT_THAT(batch.labels.to_vector<int32_t>(), ElementsAre(0, 1, 2, 2));
  EXPECT_THAT(batch.features[0].to_vector<int32_t>(), ElementsAre(1, 3, 2, 1));
  EXPECT_EQ(batch.features[1].spec().levels[0], batch.labels.spec().levels[0]);
  EXPECT_THAT(batch.features[1].spec().levels[1].on_host(), ElementsAre(0, 4, 10, 14, 18));
  EXPECT_THAT(load_error(text_feature() + "tagging: true", "text,y\na b c,O O\n"),
              HasSubstr("has 2 tags for 3 words"));
  EXPECT_THAT(load_error(text_feature() + "tagging: true", "text,y\n,O O\n"),
              HasSubstr("has 2 tags, and \"text\" has no word"));
}

TEST_F(LabelListsTest, AWordOfConllStaysAsItIsButForItsUnicodeForm) {
  load(text_feature("tokenizer: WHITESPACE") + "format: CONLL",
       "New York\tB\n\n[1]\tO\n\n[]\tO\n\nCaf\u00E9\tO\nCafe\u0301\tO\n");
  EXPECT_THAT(summary_.vocabulary(0).token(), ElementsAre("Caf\u00E9", "New York", "[1]", "[]"));
}

TEST_F(LabelListsTest, EachWordHasOneLabelHoweverItsPiecesFallIntoWindows) {
  load(fmt::format("label: 'y' tagging: true feature {{ name: 'text' text {{ tokenizer_file: {:?} "
                   "max_tokens: 5 }} }}",
                   fixture("huggingface/bert/tokenizer.json")),
       "text,y\na b c \u200B zqzqzqzqzqzq d,t0 t1 t2 t3 t4 t5\n");
  const Batch batch = all_of(*train_);
  constexpr int32_t kNo = kNoLabel;
  EXPECT_THAT(batch.labels.to_vector<int32_t>(),
              ElementsAre(kNo, 0, 1, 2, kNo, kNo, 3, kNo, kNo, 4, kNo, kNo, kNo, kNo, 5, kNo));
  EXPECT_THAT(batch.labels.spec().levels[0].on_host(), ElementsAre(0, 5, 8, 13, 16));
  EXPECT_EQ(batch.examples(), 1);
  EXPECT_EQ(Feed::of(config_.job, *train_)->label_count({}), 6);
}

TEST(TagsTest, EntitiesAreThoseOfSeqeval) {
  const auto spans = [](std::string_view names) {
    std::vector<Tag> tags;
    for (const std::string& name : split_list(names, ' ')) {
      tags.push_back(Tag::of_unknown_label(Tag::of(name).as_unknown_label()));
    }
    std::string shown;
    for (const Entity& entity : find_entities(tags))
      shown += fmt::format("[{},{})", entity.begin, entity.end);
    return shown;
  };
  EXPECT_EQ(spans("B-PER I-PER O B-LOC B-LOC"), "[0,2)[3,4)[4,5)");
  EXPECT_EQ(spans("I-PER I-PER I-LOC O I-LOC"), "[0,2)[2,3)[4,5)");
  EXPECT_EQ(spans("S-PER B-PER E-PER I-PER E-PER E-PER"), "[0,1)[1,3)[3,5)[5,6)");
  EXPECT_EQ(spans("B-creative-work I-creative-work I-creative"), "[0,2)[2,3)");
  EXPECT_EQ(spans("PERSON PERSON O B I B"), "[0,2)[3,5)[5,6)");
}

}  // namespace lockstep::data
