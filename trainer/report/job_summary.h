#pragma once

#include <string>
#include "config/job.pb.h"
#include "trainer/data/summary.h"
#include "trainer/model/network.h"

// What a user is told of a job before it trains.

namespace lockstep::job {

/// What the job's losses are a mean over: "examples", or "tokens".
std::string_view unit_of(const config::Job& job);

/// Such as "spam: 5015 examples, 2 labels, 640130 parameters".
std::string describe_job(const config::Job& job, const data::Summary& summary, const Network& model,
                         const nn::State& frozen);

void warn_of_slow_settings(const config::Job& job, Device device);

}  // namespace lockstep::job
