#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "checkpoint/reader.h"
#include "config/load.h"
#include "trainer/data/summary.h"
#include "trainer/model/network.h"

namespace lockstep::job {

/// The model that `model.init_from` names, and its way into a job's first weights. Features and
/// layers are matched by name, a table's rows by token, and the output's by label. Whatever would
/// be matched by position alone is an InputError that points into the config.
class WarmStart {
 public:
  /// Checks its files and keeps them open, so that it may be replaced meanwhile. `config` must
  /// outlive it.
  explicit WarmStart(const config::LoadedJob& config);

  /// The summary to train with, from that of the job's rows. A vocabulary begins with all of the
  /// source's tokens, and numbers are scaled as they were there, so that its weights mean what they
  /// did. The labels are the job's own. Refuses features that do not fit, and validation rows that
  /// the source has seen.
  data::Summary extend(data::Summary summary) const;

  /// Overwrites those weights of `model` that the source has, and logs what is new. `summary` is
  /// from `extend`. Returns a hash of the source's weights. With `is_dry`, no weight is touched.
  uint64_t load(const data::Summary& summary, const Network& model, bool is_dry = false) const;

 private:
  /// Which rows of a tensor the source has.
  struct RowMatch {
    /// For a linear output layer: each one's row there, or -1 if it is new.
    std::vector<int32_t> rows;
    /// A binary output whose positive label was the negative one.
    bool is_negated = false;
    /// For any other layer: how many of the first.
    int64_t leading = 0;
  };

  const config::Job& source() const { return manifest_.config(); }
  [[noreturn]] void refuse(const std::string& path, std::string_view cause) const;
  void check_feature(int index, int source_index, const data::Summary& summary) const;
  void check_wiring() const;
  void check_validation_rows(const std::vector<uint64_t>& trained,
                             const data::Summary& summary) const;
  /// The source's output layer has `height` rows.
  RowMatch match_outputs(const data::Summary& summary, int64_t height) const;
  RowMatch match_rows(const checkpoint::Buffer& weight, const checkpoint::Buffer& stored,
                      const data::Summary& summary) const;
  /// Features that share a table take the vocabulary of the first that the source has.
  void join_id_spaces(data::Summary& summary) const;
  void load_output(const checkpoint::Buffer& stored, const RowMatch& match,
                   const data::Summary& summary, const Tensor& tensor) const;
  /// `weight` describes `tensor`.
  void load_leading(const checkpoint::Buffer& stored, const checkpoint::Buffer& weight,
                    const data::Summary& summary, const Tensor& tensor) const;

  const config::LoadedJob& config_;
  std::string path_;
  checkpoint::Manifest manifest_;
  /// Of the stored manifest, which has those of the files.
  uint64_t checksum_ = 0;
  std::vector<checkpoint::Buffer> weights_;
};

}  // namespace lockstep::job
