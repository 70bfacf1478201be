#pragma once

#include <ggml-impl.h>

#include <exception>
#include <new>

namespace cubemm::ggml {

/// ggml is C, so no exception may reach it. This logs one, and gives ggml's status for it.
template <class Body>
ggml_status guarded(const Body& body) noexcept {
  try {
    body();
    return GGML_STATUS_SUCCESS;
  } catch (const std::bad_alloc&) {
    GGML_LOG_ERROR("cubemm: out of memory\n");
    return GGML_STATUS_ALLOC_FAILED;
  } catch (const std::exception& error) {
    GGML_LOG_ERROR("cubemm: %s\n", error.what());
    return GGML_STATUS_FAILED;
  }
}

}  // namespace cubemm::ggml
