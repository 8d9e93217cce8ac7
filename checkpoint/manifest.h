#pragma once

#include <string>
#include <string_view>

#include "checkpoint/manifest.pb.h"

namespace lockstep::checkpoint {

inline constexpr uint32_t kFormatVersion = 2;
inline constexpr std::string_view kManifestFile = "manifest.pb";
inline constexpr std::string_view kModelFile = "model.safetensors";

/// A checkpoint has two series of numbered files: runs of whole tensors, and one file for each
/// shard of the tables. The manifest lists them by name, and so in this order.
inline constexpr std::string_view kRunSeries = "shard-";
inline constexpr std::string_view kTableSeries = "table-";
static_assert(kRunSeries < kTableSeries);

std::string numbered_file(std::string_view series, int64_t number);
bool is_numbered_file(std::string_view name);

/// Stamps the format version and appends the checksum. Equal manifests give equal bytes.
std::string encode_manifest(Manifest manifest);

/// Throws a DamagedError, naming `path`, if the bytes are not a sound manifest, and an InputError
/// if a later release wrote them. One of an earlier version is migrated, so that no other code
/// needs to know of it.
Manifest decode_manifest(std::string_view bytes, const std::string& path);

/// The config that the run had when this was written, which a resume is compared with.
inline const config::Job& run_config(const Manifest& manifest) {
  return manifest.has_run_config() ? manifest.run_config() : manifest.config();
}

}  // namespace lockstep::checkpoint
