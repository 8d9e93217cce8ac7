/* The C interface of an engine plug-in. It depends on nothing else of Lockstep's.
 *
 * A plug-in is a shared library that exports `lockstep_engine`. Lockstep asks it which ops it
 * takes, groups those, and has it build and run each group. examples/engine_plugin is a whole one.
 *
 * All pointers that Lockstep passes are valid only during the call. A function that can fail
 * returns NULL on success, and otherwise a message that stays valid until the plug-in is next
 * called.
 */
#ifndef LOCKSTEP_ENGINE_PLUGIN_API_H
#define LOCKSTEP_ENGINE_PLUGIN_API_H

/* NOLINTBEGIN(modernize-*): this is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Rises with any change to these structs. Lockstep refuses a version that it does not know. */
enum { LOCKSTEP_ENGINE_VERSION = 1 };

enum { LOCKSTEP_DEVICE_CPU = 0, LOCKSTEP_DEVICE_CUDA = 1 };

/* Both as --dump_graph prints them, such as "kind" and "RELU". */
typedef struct LockstepAttribute {
  const char* name;
  const char* value;
} LockstepAttribute;

typedef struct LockstepNode {
  const char* op;
  const LockstepAttribute* attributes;
  size_t attribute_count;
  /* Indices into the buffers that come with the node. */
  const size_t* inputs;
  size_t input_count;
  const size_t* outputs;
  size_t output_count;
} LockstepNode;

/* One level of offsets: sequence i is items starts[i] up to, and without, starts[i + 1]. The two
 * counts work like a buffer's. */
typedef struct LockstepOffsets {
  const int32_t* starts;
  int64_t sequences;
  const int32_t* device_sequences;
} LockstepOffsets;

/* Contiguous rows in the device's memory. In `takes` and `build` all pointers to the device are
 * NULL, and a count that varies from run to run is -1. */
typedef struct LockstepBuffer {
  void* data;
  /* "F32", "I32" or "I64". */
  const char* dtype;
  /* Elements in a row. */
  int64_t width;
  /* On the CPU, the rows in use. It may be 0, and differs from run to run. On the GPU, `run` is
   * captured in a CUDA graph, so this is the capacity, and kernels read the rows in use from
   * `device_rows` unless that is NULL. */
  int64_t rows;
  const int32_t* device_rows;
  /* 0, 1 or 2, outermost first. The items of the last level are the rows. */
  size_t level_count;
  LockstepOffsets levels[2];
} LockstepBuffer;

typedef struct LockstepEngine {
  /* LOCKSTEP_ENGINE_VERSION. */
  uint32_t version;
  /* For --enable_custom_engine: letters, digits and underscores. */
  const char* name;
  int device;

  /* Nonzero for an op that the engine can run. Ops that change state, or that decide how many rows
   * their output has, are never offered. */
  int (*takes)(const LockstepNode* node, const LockstepBuffer* buffers);
  /* The nodes are in an order in which they can run. If this fails, Lockstep's own kernels run
   * them. */
  const char* (*build)(const LockstepNode* nodes, size_t node_count, const LockstepBuffer* buffers,
                       void** kernel);
  /* Every value of the group has a buffer; those inside it may be left unwritten. `stream` is the
   * cudaStream_t to work on, or NULL on the CPU. If this fails, the job does. For exact resume,
   * equal inputs must give equal bits. */
  const char* (*run)(void* kernel, const LockstepBuffer* buffers, void* stream);
  void (*destroy)(void* kernel);
} LockstepEngine;

/* The result must last as long as the library is loaded. */
const LockstepEngine* lockstep_engine(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
