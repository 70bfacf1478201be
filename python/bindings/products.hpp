// The parts of bind_linear.
#pragma once

#include <nanobind/nanobind.h>

namespace cubemm::python {

void bind_matmul(nanobind::module_& module);
void bind_moe(nanobind::module_& module);

}  // namespace cubemm::python
