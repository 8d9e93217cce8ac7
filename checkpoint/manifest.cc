#include "checkpoint/manifest.h"

#include <google/protobuf/unknown_field_set.h>

#include <algorithm>
#include <bit>
#include <set>

#include "base/bytes.h"
#include "base/hash.h"
#include "base/text.h"
#include "checkpoint/safetensors.h"
#include "config/reflection.h"
#include "config/task.h"

namespace lockstep::checkpoint {
namespace {

constexpr char kChecksumTag = (Manifest::kChecksumFieldNumber << 3) | 1;  // Wire type: 64 bits.
constexpr size_t kTrailerSize = 1 + sizeof(uint64_t);

std::string trailer_for(std::string_view body) {
  const uint64_t checksum = hash(body);
  return kChecksumTag + std::string(bytes_of(&checksum, 1));
}

/// What readers of the shards rely on.
void check_consistency(const Manifest& manifest, const std::string& path) {
  for (const auto* listed : {&manifest.shard(), &manifest.attachment()}) {
    for (const Shard& shard : *listed) {
      if (shard.file().find('/') == std::string::npos) continue;
      throw DamagedError("{} names a file outside its directory", path);
    }
  }
  uint64_t unclaimed = 0;
  for (const Shard& shard : manifest.shard()) unclaimed += shard.size();
  std::set<std::string> keys;
  for (const StoredTensor& tensor : manifest.tensor()) {
    const auto dtype = parse_dtype(tensor.dtype());
    const auto size =
        byte_size(dtype.value_or(DType()), {tensor.shape().begin(), tensor.shape().end()});
    const bool pieces_exist = std::ranges::all_of(tensor.piece(), [&](const auto& piece) {
      return std::cmp_less(piece.shard(), manifest.shard_size());
    });
    const bool can_interleave = !tensor.shape().empty() &&
                                std::has_single_bit(static_cast<size_t>(tensor.piece_size())) &&
                                tensor.piece_size() <= RowSplit::kMostShards;
    if (!dtype || !size || *size > unclaimed || !pieces_exist ||
        (tensor.is_interleaved() && !can_interleave) || !keys.insert(tensor.key()).second) {
      throw DamagedError("{} describes {} wrongly", path, quote(tensor.key()));
    }
    unclaimed -= *size;
  }
}

/// Version 1 had other defaults and `data.fallback_encoding`, and did not say which step its
/// metrics were of.
void migrate_from_version_1(Manifest& manifest) {
  config::Job& job = *manifest.mutable_config();
  if (!job.train().has_best_metric()) job.mutable_train()->set_best_metric("last");
  if (job.optimizer().has_ema_decay()) job.mutable_optimizer()->set_ema_debias(false);
  for (config::Feature& feature : *job.mutable_data()->mutable_feature()) {
    if (!feature.has_text()) continue;
    config::Text& text = *feature.mutable_text();
    if (!text.has_buckets() && !text.has_min_count()) text.set_min_count(1);
    text.set_cut_unspaced(false);
  }
  config::Data& data = *job.mutable_data();
  data.set_group_copies(false);
  data.set_exact_labels(true);
  data.set_read_lists(false);
  data.set_keep_totals(true);
  constexpr int kFallbackEncodingField = 19;
  google::protobuf::UnknownFieldSet& retired =
      *config::Data::GetReflection()->MutableUnknownFields(&data);
  for (int i = 0; i < retired.field_count(); ++i) {
    const google::protobuf::UnknownField& field = retired.field(i);
    if (field.number() == kFallbackEncodingField && !data.has_encoding() &&
        field.type() == google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED) {
      data.set_encoding(std::string(field.length_delimited()));
    }
  }
  retired.Clear();

  const Progress& done = manifest.progress();
  const int64_t interval = job.train().eval_every();
  const bool was_just_evaluated =
      done.epochs_done() >= job.train().epochs() ||
      (config::has_validation_rows(job) &&
       (interval > 0 ? done.step() % interval == 0 : done.examples_done() == 0));
  if (manifest.has_best()) {
    const bool is_model = !manifest.shard().empty() && manifest.shard(0).file() == kModelFile;
    manifest.set_metrics_step(is_model ? manifest.best().step()
                                       : manifest.best().last_evaluated_step());
  } else {
    manifest.set_metrics_step(done.step());
    if (!was_just_evaluated) manifest.clear_metrics();
  }
}

}  // namespace

std::string numbered_file(std::string_view series, int64_t number) {
  return fmt::format("{}{:05}.safetensors", series, number);
}

bool is_numbered_file(std::string_view name) {
  const std::string_view series = name.substr(0, name.find('-') + 1);
  const auto number = parse_integer(name.substr(series.size(), name.find('.') - series.size()));
  return (series == kRunSeries || series == kTableSeries) && number &&
         name == numbered_file(series, *number);
}

std::string encode_manifest(Manifest manifest) {
  manifest.set_format_version(kFormatVersion);
  manifest.clear_checksum();
  const std::string body = config::serialize(manifest, "the manifest, with its vocabularies,",
                                             "set `min_count` or `buckets`");
  return body + trailer_for(body);
}

Manifest decode_manifest(std::string_view bytes, const std::string& path) {
  if (bytes.size() < kTrailerSize ||
      !bytes.ends_with(trailer_for(bytes.substr(0, bytes.size() - kTrailerSize)))) {
    throw DamagedError("{} does not match its checksum", path);
  }
  Manifest manifest;
  if (!manifest.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    throw DamagedError("{} is not a manifest", path);
  }
  if (manifest.format_version() > kFormatVersion) {
    throw InputError("{} has format version {}, and this release reads up to {}; upgrade Lockstep",
                     path, manifest.format_version(), kFormatVersion);
  }
  check_consistency(manifest, path);
  if (manifest.format_version() == 1) migrate_from_version_1(manifest);
  return manifest;
}

}  // namespace lockstep::checkpoint
