#include "frit/backends/cuda/libraries/cudnn_descriptor.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "frit/ir/error.h"

namespace frit::cuda {
namespace {

std::vector<cudnnBackendDescriptor_t> Unwrapped(const std::vector<Descriptor>& descriptors) {
  std::vector<cudnnBackendDescriptor_t> raw(descriptors.size());
  std::ranges::transform(descriptors, raw.begin(), &Descriptor::get);
  return raw;
}

}  // namespace

Descriptor::State::~State() {
  if (descriptor != nullptr) FRIT_CUDNN_RELEASE(cudnnBackendDestroyDescriptor, descriptor);
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  FRIT_CUDNN_CALL(cudnnBackendCreateDescriptor, type, &state_->descriptor);
}

Descriptor& Descriptor::SetElements(Name name, cudnnBackendAttributeType_t type,
                                    const void* elements, size_t count, size_t width) {
  FRIT_CUDNN_CALL(cudnnBackendSetAttribute, get(), name, type, count, elements);
  if (type != CUDNN_TYPE_HANDLE && type != CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    absl::StrAppend(&state_->key, static_cast<int>(name), ":", count, ":",
                    std::string_view(static_cast<const char*>(elements), count * width));
  }
  return *this;
}

Descriptor& Descriptor::Set(Name name, const std::vector<Descriptor>& parts) {
  for (const Descriptor& part : parts) {
    absl::StrAppend(&state_->key, static_cast<int>(name), "(", part.key(), ")");
    state_->parts.push_back(part);
  }
  return SetElements(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, Unwrapped(parts).data(), parts.size(), 0);
}

Descriptor& Descriptor::Finalize() {
  FRIT_CUDNN_CALL(cudnnBackendFinalize, get());
  return *this;
}

std::string Descriptor::TryToFinalize() {
  const absl::Status status = Guard([&] { Finalize(); });
  if (absl::IsResourceExhausted(status)) OrThrow(status);
  return std::string(status.message());
}

std::string Descriptor::GetText(Name name) const {
  std::string text(GetElements(name, CUDNN_TYPE_CHAR, nullptr, 0), '\0');
  GetElements(name, CUDNN_TYPE_CHAR, text.data(), std::ssize(text));
  while (text.ends_with('\0')) text.pop_back();
  return text;
}

int64_t Descriptor::GetElements(Name name, cudnnBackendAttributeType_t type, void* elements,
                                int64_t most) const {
  int64_t count = 0;
  FRIT_CUDNN_CALL(cudnnBackendGetAttribute, get(), name, type, most, &count, elements);
  return elements == nullptr ? count : std::min(count, most);
}

std::vector<Descriptor> Descriptor::Get(Name name, cudnnBackendDescriptorType_t type) const {
  // Only a list of results can be asked for its length.
  const int64_t most = name == CUDNN_ATTR_ENGINEHEUR_RESULTS
                           ? GetElements(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, nullptr, 0)
                           : 1;
  std::vector<Descriptor> parts;
  for (int64_t index = 0; index < most; ++index) {
    parts.emplace_back(type).state_->parts.push_back(*this);
  }
  if (most == 0) return parts;
  const int64_t count =
      GetElements(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, Unwrapped(parts).data(), most);
  parts.erase(parts.begin() + count, parts.end());
  return parts;
}

}  // namespace frit::cuda
