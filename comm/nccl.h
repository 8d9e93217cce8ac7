#pragma once

#include <cuda_runtime_api.h>

#include <climits>
#include <cstddef>

#include "base/process.h"

// The part of NCCL's ABI that we use. It has not changed since 2.14, and declaring it here lets
// Lockstep build where NCCL's header is not installed.
extern "C" {

using ncclComm_t = struct ncclComm*;
struct ncclUniqueId {
  char internal[128];
};
enum ncclResult_t : int { ncclSuccess = 0, ncclInvalidUsage = 5, ncclInProgress = 7 };
enum ncclDataType_t : int { ncclUint8 = 1, ncclFloat32 = 7 };
enum ncclRedOp_t : int { ncclSum = 0 };

/// As 2.14 had it. Later releases read its size and version, and default the fields they added.
struct ncclConfig_t {
  size_t size = sizeof(ncclConfig_t);
  unsigned magic = 0xcafebeef;
  unsigned version = 21400;
  int blocking = 1;
  /// Padding in 2.14 and a field since, where this value means unset.
  int unset = INT_MIN;
};

ncclResult_t ncclGetVersion(int* version);
ncclResult_t ncclGetUniqueId(ncclUniqueId* id);
ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config);
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state);
ncclResult_t ncclCommAbort(ncclComm_t comm);
const char* ncclGetErrorString(ncclResult_t result);
const char* ncclGetLastError(ncclComm_t comm);
ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream);
ncclResult_t ncclGroupStart();
ncclResult_t ncclGroupEnd();
}

namespace lockstep::comm {

/// Such as "2.28.9". Throws an InputError if the library is missing.
std::string nccl_version();

/// Throws an InputError if the library is missing or too old.
SharedLibrary open_nccl();

/// The functions of NCCL that we call.
struct Nccl {
  SharedLibrary library = open_nccl();
  LOCKSTEP_IMPORT(library, ncclGetUniqueId);
  LOCKSTEP_IMPORT(library, ncclCommInitRankConfig);
  LOCKSTEP_IMPORT(library, ncclCommGetAsyncError);
  LOCKSTEP_IMPORT(library, ncclCommAbort);
  LOCKSTEP_IMPORT(library, ncclGetErrorString);
  LOCKSTEP_IMPORT(library, ncclGetLastError);
  LOCKSTEP_IMPORT(library, ncclAllReduce);
  LOCKSTEP_IMPORT(library, ncclSend);
  LOCKSTEP_IMPORT(library, ncclRecv);
  LOCKSTEP_IMPORT(library, ncclGroupStart);
  LOCKSTEP_IMPORT(library, ncclGroupEnd);
};

/// Opens the library on first use.
inline const Nccl& nccl() {
  static const Nccl instance;
  return instance;
}

}  // namespace lockstep::comm
