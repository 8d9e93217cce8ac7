#pragma once

#include "trainer/data/formats/byte_reader.h"
#include "trainer/init/layout.h"

namespace lockstep::init {

/// The columns that a Parquet file's footer names, without those that no feature should read.
Layout parquet_layout(const data::ByteReader& bytes, const Request& request, Proposal& proposal);

}  // namespace lockstep::init
