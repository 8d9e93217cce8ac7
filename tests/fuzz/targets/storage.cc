// Random bytes would never get past a checksum or a length, so these targets compute both.

#include <array>

#include "base/bytes.h"
#include "base/hash.h"
#include "checkpoint/draft.h"
#include "checkpoint/reader.h"
#include "checkpoint/safetensors.h"
#include "run/run_status.h"
#include "tests/fuzz/targets/messages.h"
#include "tests/fuzz/targets/target.h"
#include "tests/support/memory_file_system.h"

namespace lockstep::fuzz {
namespace {

using checkpoint::Manifest;

constexpr std::string_view kNextFile = "\n--file--\n";
constexpr std::string_view kHeaderEnd = "\n--data--\n";
constexpr const char* kStored = "/checkpoint";

/// A safetensors file, of an input that is a header and data. Any other input is kept as it is.
std::string with_header_length(std::string_view input) {
  const std::vector<std::string> parts = sections(input, kHeaderEnd);
  if (parts.size() != 2) return std::string(input);
  const uint64_t length = parts[0].size();
  return std::string(bytes_of(&length, 1)) + parts[0] + parts[1];
}

std::string without_header_length(std::string file) {
  return file.insert(8 + load<uint64_t>(file), kHeaderEnd).substr(8);
}

std::string with_checksum(const std::string& body) {
  const uint64_t checksum = hash(body);
  return body + static_cast<char>(Manifest::kChecksumFieldNumber << 3 | 1) +
         std::string(bytes_of(&checksum, 1));
}

/// As our writer stores two tensors in three shards: the manifest as text, and then the files.
std::vector<std::string> sample_checkpoint() {
  std::array<char, 64> bytes{};
  Manifest manifest;
  manifest.mutable_progress()->set_step(3);
  manifest.mutable_data()->add_vocabulary()->add_token("word");
  MemoryFileSystem files;
  checkpoint::write_checkpoint(
      files, solo_group(), kStored, manifest,
      {{"w", "w", DType::kF32, {4, 4}, bytes}, {"n", "n", DType::kI64, {}, {bytes.data(), 8}}},
      {{"notes", "some"}}, 32);
  manifest = checkpoint::Reader(files, kStored).manifest();
  manifest.clear_checksum();
  std::vector<std::string> parts(1);
  for (checkpoint::Shard& shard : *manifest.mutable_shard()) {
    parts.push_back(without_header_length(files.read(join_path(kStored, shard.file()))));
    shard.clear_size();
    shard.clear_checksum();
  }
  parts.emplace_back("some");
  google::protobuf::TextFormat::PrintToString(manifest, parts.data());
  return parts;
}

void parse_safetensors(std::string_view input) {
  const std::string file = with_header_length(input);
  for (const auto& [name, entry] : checkpoint::decode_safetensors(file, "a.safetensors")) {
    ensure(checkpoint::byte_size(entry.dtype, entry.shape) == std::string(entry.bytes).size(),
           "a tensor's bytes fit its shape");
  }
}

std::vector<std::string> manifest_seeds() {
  Manifest manifest;
  google::protobuf::TextFormat::ParseFromString(sample_checkpoint()[0], &manifest);
  for (checkpoint::Shard& shard : *manifest.mutable_shard()) shard.set_size(100);
  std::string text;
  google::protobuf::TextFormat::PrintToString(manifest, &text);
  return {text, manifest.SerializeAsString()};
}

void parse_manifest(std::string_view input) {
  checkpoint::decode_manifest(with_checksum(wire_form<Manifest>(std::string(input))),
                              "manifest.pb");
}

std::vector<std::string> checkpoint_seeds() {
  const std::vector<std::string> parts = sample_checkpoint();
  std::string files;
  for (size_t i = 1; i < parts.size(); ++i) files.append(kNextFile).append(parts[i]);
  return {parts[0] + files, wire_form<Manifest>(parts[0]) + files};
}

/// The files get the names that the manifest lists. A size is filled in unless it states one.
void read_checkpoint(std::string_view input) {
  const std::vector<std::string> parts = sections(input, kNextFile);
  Manifest manifest;
  if (!manifest.ParseFromString(wire_form<Manifest>(parts[0]))) throw InputError("no manifest");
  MemoryFileSystem files;
  files.make_directories(kStored);
  size_t next = 1;
  for (auto* listed : {manifest.mutable_shard(), manifest.mutable_attachment()}) {
    for (checkpoint::Shard& shard : *listed) {
      const std::string& name = shard.file();
      if (next == parts.size() || name.find('/') != std::string::npos ||
          name.find_first_not_of('.') == std::string::npos) {
        continue;
      }
      const std::string content = with_header_length(parts[next++]);
      files.write_synced(join_path(kStored, name), content);
      shard.set_checksum(hash(content));
      if (shard.size() == 0) shard.set_size(content.size());
    }
  }
  files.write_synced(join_path(kStored, checkpoint::kManifestFile),
                     checkpoint::encode_manifest(manifest));

  const checkpoint::Reader reader(files, kStored);
  reader.load([](const std::string& /*key*/) { return true; });
  reader.verify();
}

std::vector<std::string> status_seeds() {
  return {
      to_json({.step = 3, .error = "é", .ranks = {{0, "host", 7}}, .metrics = {{"loss", 0.5}}})};
}

void parse_status(std::string_view input) {
  MemoryFileSystem files;
  files.write_synced("/status.json", input);
  const std::optional<RunStatus> status = read_status(files, "/status.json");
  if (!status) throw InputError("no status");
  to_json(*status);
}

}  // namespace

std::vector<Target> storage_targets() {
  const auto shards = [] {
    const std::string shard = sample_checkpoint().at(1);
    return std::vector{shard, with_header_length(shard)};
  };
  return {{"safetensors", shards, parse_safetensors},
          {"manifest", manifest_seeds, parse_manifest},
          {"checkpoint", checkpoint_seeds, read_checkpoint},
          {"status", status_seeds, parse_status}};
}

}  // namespace lockstep::fuzz
