#include "trainer/init/parquet_layout.h"

#include <map>

#include "base/text.h"
#include "trainer/data/formats/column_names.h"
#include "trainer/data/formats/parquet_file.h"

namespace lockstep::init {

Layout parquet_layout(const data::ByteReader& bytes, const Request& request, Proposal& proposal) {
  const data::ParquetFile file(bytes);
  std::map<std::string, int> uses;
  for (const data::ParquetFile::Column& column : file.columns()) ++uses[column.name];
  Layout layout;
  for (const data::ParquetFile::Column& column : file.columns()) {
    if (column.kind == LockstepParquetColumn::kStruct || column.name.empty()) continue;
    const bool is_label =
        request.label && data::fold_name(*request.label) == data::fold_name(column.name);
    std::string reason;
    if (column.is_index) reason = "it is the index of a DataFrame";
    if (uses[column.name] > 1) reason = "another column has that name too";
    if (!column.is_readable()) reason = fmt::format("its type, {}, cannot be read", column.type);
    // If the label cannot be read, the reader will say why.
    if (reason.empty() || is_label) {
      layout.columns.push_back(column.name);
    } else {
      proposal.tell("data.feature[0]", fmt::format("Left out {}: {}.", quote(column.name), reason));
    }
  }
  if (!layout.columns.empty()) return layout;
  throw InputError("{} has no column of text, numbers, dates or flat lists of those", bytes.name());
}

}  // namespace lockstep::init
