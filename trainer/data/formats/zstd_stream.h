#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

struct ZSTD_DCtx_s;  // NOLINT(readability-identifier-naming): zstd names it.

namespace lockstep::data {

/// Unpacks zstd data of any number of frames, piece by piece.
class ZstdStream {
 public:
  static constexpr size_t kSignatureBytes = 4;
  /// Whether `start` agrees with a frame's signature, as far as it goes.
  static bool may_start_with(std::string_view start);

  ZstdStream();

  /// Whether `unpack` can give nothing until it is fed.
  bool is_hungry() const { return taken_ == packed_.size() && !has_output_; }
  /// Only while it is hungry.
  void feed(std::string_view packed);
  /// Returns how many bytes it wrote, which may be none.
  size_t unpack(std::span<char> output);
  /// How many of the bytes that it was fed are still to be unpacked.
  size_t backlog() const { return packed_.size() - taken_; }

  bool has_failed() const { return !failure_.empty(); }
  /// What is wrong with the data, if it ends here. Empty if nothing is.
  std::string_view damage() const;

 private:
  std::unique_ptr<ZSTD_DCtx_s, size_t (*)(ZSTD_DCtx_s*)> context_;
  std::string packed_;
  size_t taken_ = 0;
  bool has_output_ = false;
  bool is_within_frame_ = false;
  std::string_view failure_;
};

}  // namespace lockstep::data
