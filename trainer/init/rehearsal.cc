#include "trainer/init/rehearsal.h"

#include <algorithm>

#include "base/text.h"
#include "base/wording.h"
#include "trainer/data/numbers.h"
#include "trainer/data/schema.h"
#include "trainer/init/wording.h"

namespace lockstep::init {
namespace {

bool lacks_label(const data::Schema& schema, const data::Example& example) {
  if (!schema.has_label()) return false;
  const std::string_view label = schema.label(example);
  return schema.task() == config::Task::kRegression ? data::is_missing(label) : label.empty();
}

Rehearsal rehearse(const config::Job& job, uint64_t most_bytes) {
  constexpr size_t kMostCounted = 100'000;
  const data::Schema schema(job, data::Labels::kRequired);
  // Told of no label, the reader leaves it to us to tell an unlabelled row from a malformed one.
  config::Data settings = job.data();
  settings.set_label("");
  data::RowReader reader(settings, settings.train(), schema.columns(),
                         data::RowReader::Purpose::kTraining);

  Rehearsal found;
  data::Example example;
  std::string label_before;
  size_t label_changes = 0;
  found.coverage = read_spread(reader, most_bytes, [&](const data::Row& row) {
    example.row = row;
    if (row.problem.empty() && lacks_label(schema, example)) {
      ++found.unlabelled_rows;
      return;
    }
    schema.interpret(example);
    if (!example.row.problem.empty()) {
      if (found.malformed_rows++ > 0) return;
      found.first_problem =
          data::error_at(reader.parts()[row.part], row.line, example.row.problem).what();
      return;
    }
    ++found.sound_rows;
    const std::string label(schema.task() == config::Task::kRegression ? ""
                                                                       : schema.label(example));
    if (found.labels.size() < kMostCounted || found.labels.contains(label)) ++found.labels[label];
    label_changes += std::exchange(label_before, label) != label ? 1 : 0;
  });
  found.is_sorted = label_changes <= found.labels.size();
  found.guessed_encoding = reader.guessed_encoding();
  return found;
}

/// Extra cells are joined to text, or else dropped if they lie under the header's empty cells. That
/// is kept if it mends rows, and does not make labels of what was pushed into the label's column.
void mend_extra_cells(const Layout& layout, uint64_t most_bytes, Rehearsal& found,
                      Proposal& proposal) {
  const config::Data& settings = proposal.job.data();
  const bool has_text = std::ranges::any_of(settings.feature(), &config::Feature::has_text);
  if (!layout.delimiter || found.malformed_rows == 0 || settings.has_extra_cells() ||
      (!has_text && !layout.has_spare_columns)) {
    return;
  }
  config::Job lenient = proposal.job;
  lenient.mutable_data()->set_extra_cells(has_text ? config::Data::JOIN : config::Data::IGNORE);
  Rehearsal tried = rehearse(lenient, most_bytes);
  const int64_t mended = tried.sound_rows - found.sound_rows;
  if (mended <= 0 || 4 * (std::ssize(tried.labels) - std::ssize(found.labels)) > mended) return;
  proposal.job = std::move(lenient);
  found = std::move(tried);
  proposal.tell("data.extra_cells",
                fmt::format("{}{} with more cells than there are columns; the extra ones are {}.",
                            found.coverage.is_whole() ? "" : "About ",
                            counted(found.coverage.scaled(mended), "row"),
                            has_text ? "joined to the text" : "ignored"));
}

void allow_bad_rows(const Rehearsal& found, Proposal& proposal) {
  config::Data& settings = *proposal.job.mutable_data();
  const Coverage& coverage = found.coverage;
  const int64_t bad_rows = coverage.scaled(found.unlabelled_rows + found.malformed_rows);
  if (!settings.has_max_bad_rows()) {
    if (4 * found.malformed_rows > std::max<int64_t>(found.sound_rows + found.unlabelled_rows, 4)) {
      throw InputError(
          "{} of {} are malformed; the first is {}", found.malformed_rows,
          counted(found.sound_rows + found.unlabelled_rows + found.malformed_rows, "row"),
          found.first_problem);
    }
    if (!coverage.is_whole()) {
      settings.set_max_bad_rows(2 * bad_rows + coverage.scaled(10));
      proposal.explain("data.max_bad_rows", "Leaves room for malformed rows among those not read.");
    } else if (bad_rows > 0) {
      settings.set_max_bad_rows(bad_rows);
    }
  }
  const auto about = [&](int64_t rows) {
    return (coverage.is_whole() ? "" : "about ") + counted(coverage.scaled(rows), "row");
  };
  if (found.unlabelled_rows > 0) {
    proposal.tell("data.max_bad_rows",
                  fmt::format("Skips {} without a label.", about(found.unlabelled_rows)));
  }
  if (found.malformed_rows > 0) {
    proposal.warn("data.max_bad_rows",
                  fmt::format("Skips {} that cannot be read.", about(found.malformed_rows)),
                  "The first is " + found.first_problem);
  }
}

}  // namespace

Rehearsal rehearse_and_mend(const Layout& layout, uint64_t most_bytes, Proposal& proposal) {
  Rehearsal found = rehearse(proposal.job, most_bytes);
  mend_extra_cells(layout, most_bytes, found, proposal);
  allow_bad_rows(found, proposal);
  if (found.sound_rows == 0) {
    throw InputError("{} has no usable row{}", proposal.job.data().train(),
                     found.first_problem.empty() ? "" : "; the first is " + found.first_problem);
  }
  // Among malformed rows may be some in UTF-8, which a fixed encoding would garble in silence.
  if (found.guessed_encoding && found.malformed_rows == 0) {
    config::Data& settings = *proposal.job.mutable_data();
    settings.set_encoding("Windows-1252");
    proposal.tell("data.encoding", fmt::format("The file is not UTF-8, so it is taken for {}.",
                                               settings.encoding()));
  }
  return found;
}

}  // namespace lockstep::init
