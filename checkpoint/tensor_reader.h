#pragma once

#include <memory>
#include <string>

#include "checkpoint/reader.h"

namespace lockstep::checkpoint {

/// Reads the tensors of a checkpoint or a model in pieces, so that none has to fit in memory.
///
/// A file is checked whole when it is first needed, and stays open for as long as this object, a
/// copy or one of their results lives. They are all for one thread.
class TensorReader {
 public:
  explicit TensorReader(const Reader& stored);

  /// Throws an InputError unless a tensor is stored with the key, type and shape of `like`.
  void check_has(const Buffer& like) const;
  /// Checks every byte of a stored tensor.
  void verify(const std::string& key) const;

  /// A stored tensor, whole, as a buffer that reads its rows when asked.
  Buffer stream(const std::string& key) const;
  /// Goes through the stored values of the rows that `like` holds, in no order. Of a tensor that
  /// was stored in such shards, it reads no other rank's files.
  void for_each_chunk(const Buffer& like, const RowVisitor& visit) const;
  /// A tensor of a model, where it lies in its file. Its pages go if the file is cut short.
  std::shared_ptr<const char> map(const std::string& key) const;

 private:
  class Files;

  std::shared_ptr<Files> files_;
};

}  // namespace lockstep::checkpoint
