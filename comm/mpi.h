#pragma once

#include <mpi.h>

#include <string_view>
#include <vector>

#include "base/clock.h"

namespace lockstep::comm {

/// Throws a RuntimeError unless `status` is MPI_SUCCESS.
void check_mpi(int status);

/// Nonblocking MPI operations in flight. We make no blocking calls: they have no deadline.
class MpiRequests {
 public:
  /// Where the next operation puts its request.
  MPI_Request* add() { return &requests_.emplace_back(MPI_REQUEST_NULL); }

  /// Whether all are done. MPI moves data only inside its calls, so this also gets them further.
  bool test();
  /// Waits for all of them. After a throw the process must make no further MPI call.
  void wait(Seconds timeout, std::string_view waiting_for);

 private:
  std::vector<MPI_Request> requests_;
};

}  // namespace lockstep::comm
