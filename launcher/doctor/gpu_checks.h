#pragma once

#include "launcher/doctor/checks.h"
#include "launcher/doctor/doctor.h"

// The part of `judge` that is about drivers, GPUs and NCCL.

namespace lockstep::launcher {

/// Whether the job would run on GPUs: as in the trainer, if it is told to or any host has one.
bool would_use_gpus(const Examination& exam);

/// Judges what each host has. It needs no collectives yet.
void judge_gpus(const Examination& exam, Findings& findings);

/// Whether the collectives should go on to the GPUs: those are in order, and no job in the run
/// directory needs their memory.
bool may_try_gpus(const Examination& exam);

/// Judges how the GPUs did in collectives whose MPI part has worked.
void judge_gpu_collectives(const Examination& exam, const Answer<CollectiveFacts>& answer,
                           Findings& findings);

}  // namespace lockstep::launcher
