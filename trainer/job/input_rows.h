#pragma once

#include <memory>

#include "trainer/data/example_reader.h"
#include "trainer/job/encoded_rows.h"
#include "trainer/job/input_layout.h"

namespace lockstep::job {

/// The input of a trained model, encoded a few rows at a time.
class InputRows {
 public:
  /// `model` must outlive it. With Labels::kIgnored, rows come as for prediction.
  InputRows(const checkpoint::Manifest& model, const InputFile& input, data::Labels labels,
            const std::vector<std::string>& more_columns = {});
  InputRows(const InputRows&) = delete;
  InputRows& operator=(const InputRows&) = delete;

  /// Reads a row, and holds its record unless it is malformed. Returns null at the end.
  const data::Row* read();

  /// Whether `read` may have to wait for the writer of a pipe.
  bool would_wait() const { return reader_->would_wait(); }
  int64_t max_bad_rows() const { return schema_.settings().max_bad_rows(); }

  const data::ExampleReader& reader() const { return *reader_; }
  /// Of the row that was read last.
  std::string_view label() const { return schema_.label(example_); }

  EncodedRows& held() { return held_; }

 private:
  void refuse_two_readings() const;

  InputLayout layout_;
  data::Schema schema_;
  EncodedRows held_;
  std::unique_ptr<data::ExampleReader> reader_;
  data::Example example_;
};

}  // namespace lockstep::job
