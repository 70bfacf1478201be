// The back end: what runs a graph's share of nodes.
#pragma once

#include <ggml-backend.h>

namespace cubemm::ggml {

/// Null if it cannot be made.
ggml_backend_t make_backend(ggml_backend_dev_t device);

/// llama.cpp tries out one graph on each new back end, and turns flash attention off if that does
/// not stay on the CPU back end. This says whether such a trial may be under way on this thread.
bool is_on_trial();

void set_threads(ggml_backend_t backend, int threads);

}  // namespace cubemm::ggml
