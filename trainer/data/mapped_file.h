#pragma once

#include <memory>
#include <span>
#include <string>

#include "trainer/data/formats/file_stamp.h"

namespace lockstep::data {

/// A file in memory, read-only. Its pages belong to the system's cache, so all ranks of a host
/// share them, and the file may be larger than memory. Copies share the mapping.
///
/// Anyone may rewrite or shorten the file meanwhile, so bytes are only ever copied out of it.
class MappedFile {
 public:
  /// Throws a RuntimeError.
  explicit MappedFile(const std::string& path);

  /// When it was mapped.
  const FileStamp& stamp() const { return stamp_; }
  size_t size() const { return stamp_.size; }

  /// The range must lie within `size`. Returns false if its pages are gone, because the file was
  /// cut short or its storage has failed.
  [[nodiscard]] bool copy(size_t offset, std::span<char> bytes) const noexcept;
  void prefetch(size_t offset) const noexcept { __builtin_prefetch(start_.get() + offset); }

 private:
  FileStamp stamp_;
  std::shared_ptr<char> start_;
};

}  // namespace lockstep::data
