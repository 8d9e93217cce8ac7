#pragma once

#include <arrow/result.h>

#include <stdexcept>

// Arrow's failures as exceptions, which is how its Parquet library reports the rest.
namespace lockstep::parquet_module {

inline void check(const arrow::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <class Value>
Value value_of(arrow::Result<Value> result) {
  check(result.status());
  return std::move(result).ValueUnsafe();
}

}  // namespace lockstep::parquet_module
