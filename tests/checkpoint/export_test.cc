#include "checkpoint/export.h"

#include "base/bytes.h"
#include "checkpoint/describe.h"
#include "tests/checkpoint/stored_runs.h"

namespace lockstep::checkpoint {

class ExportTest : public OnDiskTest {
 protected:
  static constexpr float kLast = 1;
  static constexpr float kEarlier = 2;

  /// Of step 50, and last evaluated at step 40.
  ExportTest() {
    manifest_.mutable_progress()->set_step(50);
    (*manifest_.mutable_metrics())["loss"] = 0.4;
    manifest_.set_metrics_step(40);
    manifest_.add_trained_rows(7);
  }

  Reader stored() {
    std::array<float, 2> values = {kLast, kEarlier};
    const std::span bytes(reinterpret_cast<char*>(values.data()), sizeof(values));
    write_checkpoint(disk_, solo_group(), at("stored"), manifest_,
                     {{"", "w", DType::kF32, {1}, bytes.first(4)},
                      {"", "best.w", DType::kF32, {1}, bytes.last(4)}});
    return {disk_, at("stored")};
  }

  /// The model's manifest. Its weight must be `weight`.
  Manifest exported(float weight) {
    export_model(disk_, stored(), at("model"));
    const Reader model(disk_, at("model"));
    const LoadedTensors all = model.load([](auto&) { return true; });
    EXPECT_EQ(all.memory.size(), 1);
    EXPECT_EQ(load<float>(bytes_of(all.memory.at(0))), weight);
    EXPECT_TRUE(model.manifest().trained_rows().empty() && !model.manifest().has_stability());
    return model.manifest();
  }

  Manifest manifest_;
};

TEST_F(ExportTest, AModelHasTheMetricsOfItsOwnWeightsOrNone) {
  EXPECT_EQ(describe_metrics(manifest_), "loss 0.4000 on training rows at step 40");
  EXPECT_EQ(describe_metrics(exported(kLast)), "");
  EXPECT_EQ(describe_weights(exported(kLast)), "the weights of step 50");
  manifest_.set_metrics_step(50);
  manifest_.mutable_data()->set_valid_fingerprint(1);
  EXPECT_EQ(describe_metrics(exported(kLast)), "loss 0.4000 on validation rows at step 50");
}

TEST_F(ExportTest, TheBestWeightsComeWithTheirStepMetricsAndConfig) {
  manifest_.mutable_config()->set_seed(9);
  Best& best = *manifest_.mutable_best();
  best.set_step(20);
  (*best.mutable_metrics())["loss"] = 0.2;
  best.mutable_config()->set_seed(8);
  const Manifest model = exported(kEarlier);
  EXPECT_EQ(describe_metrics(model), "loss 0.2000 on training rows at step 20");
  EXPECT_EQ(describe_weights(model), "the weights of step 20, which did best in 50 steps");
  EXPECT_EQ(model.config().seed(), 8);
  EXPECT_EQ(model.run_config().seed(), 9);
  EXPECT_EQ(export_model(disk_, {disk_, at("model")}, at("again")).checksum(), model.checksum());
}

TEST_F(ExportTest, NothingThatIsThereIsReplaced) {
  const Reader source = stored();
  const auto export_to = [&](const std::string& name) {
    export_to_new_directory(disk_, source, at(name));
  };
  export_to("out.tmp");
  export_to("out/");
  Reader(disk_, at("out.tmp")).verify();
  put_notes_in(at("theirs"));
  for (const char* name : {"out", "stored", "theirs", "theirs/notes"}) {
    EXPECT_THAT(error_of([&] { export_to(name); }), HasSubstr("already exists"));
  }

  run_at("run").save(1);
  for (const char* name : {"run/model", "run/checkpoints/step-000000009"}) {
    EXPECT_THAT(error_of([&] { export_to(name); }), HasSubstr("would replace the export"));
  }

  link(at("volume"), at("mounted"));
  EXPECT_THAT(error_of([&] { export_to("mounted"); }), HasSubstr("which is not there"));
  disk_.make_directory(at("volume"));
  export_to("mounted");
  EXPECT_THAT(disk_.list(at("volume")), ElementsAre("manifest.pb", "model.safetensors"));
}

}  // namespace lockstep::checkpoint
