#pragma once

#include <mpi.h>

#include <string_view>
#include <vector>

#include "base/clock.h"
#include "base/process.h"

namespace lockstep::comm {

/// Open MPI 4.1 or 5, which have one ABI. Only several ranks need it, so it is not linked.
struct Mpi {
  Mpi();

  SharedLibrary library;
  LOCKSTEP_IMPORT(library, MPI_Barrier);
  LOCKSTEP_IMPORT(library, MPI_Comm_rank);
  LOCKSTEP_IMPORT(library, MPI_Comm_set_errhandler);
  LOCKSTEP_IMPORT(library, MPI_Comm_size);
  LOCKSTEP_IMPORT(library, MPI_Error_string);
  LOCKSTEP_IMPORT(library, MPI_Finalize);
  LOCKSTEP_IMPORT(library, MPI_Get_library_version);
  LOCKSTEP_IMPORT(library, MPI_Iallgather);
  LOCKSTEP_IMPORT(library, MPI_Iallgatherv);
  LOCKSTEP_IMPORT(library, MPI_Iallreduce);
  LOCKSTEP_IMPORT(library, MPI_Ialltoall);
  LOCKSTEP_IMPORT(library, MPI_Init_thread);
  LOCKSTEP_IMPORT(library, MPI_Irecv);
  LOCKSTEP_IMPORT(library, MPI_Isend);
  LOCKSTEP_IMPORT(library, MPI_Testall);
  // MPI_COMM_WORLD and the like are the addresses of these objects.
  MPI_Comm world = library.find<ompi_communicator_t>("ompi_mpi_comm_world");
  MPI_Datatype byte = library.find<ompi_datatype_t>("ompi_mpi_byte");
  MPI_Datatype real = library.find<ompi_datatype_t>("ompi_mpi_float");
  MPI_Op sum = library.find<ompi_op_t>("ompi_mpi_op_sum");
  MPI_Errhandler errors_return = library.find<ompi_errhandler_t>("ompi_mpi_errors_return");
  MPI_Request no_request = library.find<ompi_request_t>("ompi_request_null");
};

/// Opens the library on first use. Throws an InputError, with the cure, if there is none.
const Mpi& mpi();

/// Throws a LinkError unless `status` is MPI_SUCCESS.
void check_mpi(int status);

/// Nonblocking MPI operations in flight. We make no blocking calls: they have no deadline.
class MpiRequests {
 public:
  /// Where the next operation puts its request.
  MPI_Request* add() { return &requests_.emplace_back(mpi().no_request); }

  /// Whether all are done. MPI moves data only inside its calls, so this also gets them further.
  bool test();
  /// Waits for all of them. After a throw the process must make no further MPI call.
  void wait(Seconds timeout, std::string_view waiting_for);

 private:
  std::vector<MPI_Request> requests_;
};

}  // namespace lockstep::comm
