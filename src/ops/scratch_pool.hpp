// Scratch memory that outlives a call, since mapping it afresh can cost more than filling it.
#pragma once

#include "cubemm/core/buffer.hpp"

namespace cubemm {

/// At least `bytes` of memory, idle or new.
Buffer take_scratch(int64_t bytes);

/// Keeps the memory for a later call. A small buffer stays with its thread, whose cache holds it.
/// Large ones are shared by all threads, up to what one MoE call takes.
void return_scratch(Buffer buffer) noexcept;

}  // namespace cubemm
