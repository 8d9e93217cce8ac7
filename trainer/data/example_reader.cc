#include "trainer/data/example_reader.h"

#include "base/wording.h"
#include "trainer/data/numbers.h"

namespace lockstep::data {
namespace {

std::vector<std::string> joined(std::vector<std::string> first,
                                const std::vector<std::string>& more) {
  first.insert(first.end(), more.begin(), more.end());
  return first;
}

}  // namespace

ExampleReader::ExampleReader(const Schema& schema, const std::string& path,
                             RowReader::Purpose purpose,
                             const std::vector<std::string>& more_columns,
                             const RowReader::Adapter& adapt)
    : schema_(schema),
      purpose_(purpose),
      rows_(schema.settings(), path, joined(schema.columns(), more_columns), purpose, adapt),
      skips_totals_(purpose == RowReader::Purpose::kTraining && !schema.settings().keep_totals() &&
                    schema.has_label() &&
                    (format() == config::Data::CSV || format() == config::Data::TSV)) {}

bool ExampleReader::next(Example& example) {
  Row& row = example.row;
  while (next_row(row)) {
    bool is_ambiguous = false;
    try {
      schema_.interpret(example);
    } catch (const AmbiguousCell& error) {
      row.problem = error.what();
      is_ambiguous = true;
    }
    if (skips_totals_ && is_totals(example)) continue;
    if (row.problem.empty()) return true;

    const std::string problem = error_at(parts()[row.part], row.line, row.problem).what();
    if (is_ambiguous) throw InputError("{}", problem);
    if (bad_rows_++ == 0) first_problem_ = problem;
    const int64_t allowed = schema_.settings().max_bad_rows();
    if (allowed == 0) throw InputError("{} (data.max_bad_rows skips such rows)", problem);
    if (bad_rows_ > allowed) {
      throw InputError("{}. That is more than data.max_bad_rows, {}; the first was {}", problem,
                       allowed, first_problem_);
    }
    if (purpose_ == RowReader::Purpose::kPrediction) return true;
  }
  end_table();
  return false;
}

bool ExampleReader::next_row(Row& row) {
  if (!ahead_) return rows_.next(row);
  row = *std::move(ahead_);
  ahead_.reset();
  return true;
}

bool ExampleReader::is_totals(const Example& example) {
  const Row& row = example.row;
  if (row.part != part_) {
    end_table();
    part_ = row.part;
    first_line_ = row.line;
  }
  const auto is_last = [&] {
    if (Row next; rows_.next(next)) ahead_ = std::move(next);
    if (!ahead_ || ahead_->part != row.part) return true;
    // A footnote has too few cells, or none for the label.
    return !ahead_->problem.empty() || ahead_->cells[0] == Cell{""};
  };
  if (!totals_.sums_up_others(schema_, example, std::cref(is_last))) {
    return false;
  }
  if (totals_rows_++ == 0) first_totals_ = place_in_file(parts()[row.part], row.line);
  return true;
}

void ExampleReader::end_table() {
  if (!std::exchange(totals_, {}).came_first()) return;
  throw error_at(parts()[part_], first_line_,
                 "the first row holds the totals of the others; remove it, or if it is a row like "
                 "them, set data.keep_totals");
}

std::vector<std::string> ExampleReader::warnings() const {
  std::vector<std::string> all = rows_.warnings();
  if (totals_rows_ > 0) {
    all.push_back(fmt::format("left out {} of totals, the first at {}; data.keep_totals keeps them",
                              counted(totals_rows_, "row"), first_totals_));
  }
  if (bad_rows_ > 0) {
    all.push_back(fmt::format("skipped {}; the first is {}", counted(bad_rows_, "malformed row"),
                              first_problem_));
  }
  return all;
}

}  // namespace lockstep::data
