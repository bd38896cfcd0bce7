// Which row of the operator table an event of ExecuTorch's tracer belongs to. An empty name leaves it out.
#pragma once

#include <string>

namespace burstport {

// For an event of the runtime itself. Only its kernels count, since its other events enclose them.
inline std::string kernel_row(const std::string& event) {
  const std::string prefix = "native_call_";
  return event.rfind(prefix, 0) == 0 ? event.substr(prefix.size()) + " (outside the delegate)" : "";
}

inline std::string delegate_row(const std::string& event) {
  // Vulkan wraps all of its shaders in these two.
  if (event == "ETVK_EXECUTE" || event == "ETVK_COMPUTE_GRAPH_EXECUTE") return "";
  // It names each dispatch by a JSON object, in which only the shader's name is shared with others.
  const std::string key = R"("kernel_name": ")";
  if (const size_t at = event.rfind(key); at != std::string::npos) {
    const size_t start = at + key.size();
    return event.substr(start, event.find('"', start) - start);
  }
  return event.substr(0, event.rfind(" #"));  // XNNPACK numbers the operators of each kind
}

}  // namespace burstport
