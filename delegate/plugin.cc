// The host's entry points, and the lifetimes behind them: nodes keep their interpreter's session alive, and sessions
// keep the delegate alive, so the host may destroy things in any order.
#include <pthread.h>

#include "delegate/model.h"
#include "delegate/options.h"

#pragma GCC visibility push(default)
#include "delegate/ulna.h"
#pragma GCC visibility pop

namespace ulna::delegate {
namespace {

struct Session;

struct Delegate {
  TfLiteDelegate abi{};
  UlnaOptions options{};
  // Guards the list and every count. Never held across a call to the host or to Python.
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  Session* sessions = nullptr;
  bool destroyed = false;
};

struct Session {
  Delegate& delegate;
  // Subgraph 0's context stands for the interpreter.
  const TfLiteContext* key;
  Model model;
  Session* next = nullptr;
  int nodes = 0;
  // Set while the host is still to bring further subgraphs, which may hold the first nodes.
  bool awaited = true;
  size_t next_subgraph = 0;
};

struct Node {
  Session& session;
  Partition& partition;
};

template <typename T>
void Destroy(T* object) {
  object->~T();
  free(object);
}

// Makes a change under the lock, then frees whatever that left unused.
template <typename Change>
void Update(Delegate& delegate, Change change) {
  pthread_mutex_lock(&delegate.mutex);
  change();
  Session* unused = nullptr;
  for (Session** link = &delegate.sessions; Session* session = *link;) {
    if (session->nodes || (session->awaited && !delegate.destroyed)) {
      link = &session->next;
    } else {
      *link = session->next;
      session->next = unused;
      unused = session;
    }
  }
  const bool last = delegate.destroyed && !delegate.sessions;
  pthread_mutex_unlock(&delegate.mutex);
  while (Session* session = unused) {
    unused = session->next;
    Destroy(session);
  }
  if (last) Destroy(&delegate);
}

Session* FindSession(const Delegate& delegate, const TfLiteContext* key) {
  Session* session = delegate.sessions;
  while (session && session->key != key) session = session->next;
  return session;
}

void* InitNode(TfLiteContext* context, const char* buffer, size_t) {
  const auto& params = *reinterpret_cast<const TfLiteDelegateParams*>(buffer);
  Delegate& delegate = *static_cast<Delegate*>(params.delegate->data_);
  TfLiteContext* key;
  if (context->AcquireSubgraphContext(context, 0, &key) != kTfLiteOk) return nullptr;
  context->ReleaseSubgraphContext(context, 0);
  Node* node = nullptr;
  Update(delegate, [&] {
    Session* session = FindSession(delegate, key);
    Partition* partition = session ? session->model.FindPartition(context, params.nodes_to_replace->data[0]) : nullptr;
    if (void* memory = partition ? malloc(sizeof(Node)) : nullptr) {
      node = new (memory) Node{*session, *partition};
      ++session->nodes;
    }
  });
  return node;
}

void FreeNode(TfLiteContext*, void* data) {
  if (!data) return;
  Session& session = static_cast<Node*>(data)->session;
  free(data);
  Update(session.delegate, [&] {
    if (--session.nodes == 0) session.awaited = false;
  });
}

TfLiteStatus PrepareNode(TfLiteContext* context, TfLiteNode* host_node) {
  Node* node = static_cast<Node*>(host_node->user_data);
  return node ? node->partition.Prepare() : Fail(context, Text().Add("%s", ulna_status_text(ULNA_OUT_OF_MEMORY)));
}

TfLiteStatus InvokeNode(TfLiteContext* context, TfLiteNode* host_node) {
  Node& node = *static_cast<Node*>(host_node->user_data);
  node.session.model.FollowThreadCount(context);
  return node.partition.Invoke();
}

constexpr TfLiteRegistration kKernel = {.init = InitNode,
                                        .free = FreeNode,
                                        .prepare = PrepareNode,
                                        .invoke = InvokeNode,
                                        .builtin_code = kTfLiteBuiltinDelegate,
                                        .custom_name = "Ulna",
                                        .version = 1};

Session* OpenSession(Delegate& delegate, const Subgraphs& subgraphs) {
  const TfLiteContext* key = subgraphs.contexts[0];
  // Nodes prove that their interpreter lives. A session without any may be that of a dead one at the same address,
  // so it serves only the subgraph that is next in turn.
  Update(delegate, [&] {
    if (Session* old = FindSession(delegate, key); old && subgraphs.own != old->next_subgraph) old->awaited = false;
  });
  Session* session;
  Update(delegate, [&] { session = FindSession(delegate, key); });
  if (session) return session;
  void* memory = malloc(sizeof(Session));
  if (!memory) return nullptr;
  session = new (memory) Session{delegate, key, Model(delegate.options)};
  session->model.FindPlan(subgraphs);
  Update(delegate, [&] {
    session->next = delegate.sessions;
    delegate.sessions = session;
  });
  return session;
}

// Called for each subgraph in turn, and by some hosts again for one subgraph after a resize.
TfLiteStatus PrepareSubgraph(TfLiteContext* context, TfLiteDelegate* abi) {
  Delegate& delegate = *static_cast<Delegate*>(abi->data_);
  const Subgraphs subgraphs(context);
  Session* session = subgraphs.contexts.size() ? OpenSession(delegate, subgraphs) : nullptr;
  if (!session) return Fail(context, Text().Add("%s", ulna_status_text(ULNA_OUT_OF_MEMORY)));
  const TfLiteStatus status = session->model.Claim(context, subgraphs.own, kKernel, abi);
  session->next_subgraph = subgraphs.own + 1;
  if (status != kTfLiteOk || session->next_subgraph == subgraphs.contexts.size()) {
    Update(delegate, [&] { session->awaited = false; });
  }
  return status;
}

}  // namespace
}  // namespace ulna::delegate

using namespace ulna::delegate;

TfLiteDelegate* ulna_delegate_create(const char* const* keys, const char* const* values, size_t count,
                                     void (*report_error)(const char*)) {
  Text error;
  if (void* memory = malloc(sizeof(Delegate))) {
    Delegate* delegate = new (memory) Delegate;
    delegate->abi = {.data_ = delegate, .Prepare = PrepareSubgraph, .flags = kTfLiteDelegateFlagsAllowDynamicTensors};
    if (ParseOptions(keys, values, count, delegate->options, error)) return &delegate->abi;
    Destroy(delegate);
  }
  if (report_error) report_error(error.empty() ? ulna_status_text(ULNA_OUT_OF_MEMORY) : error.c_str());
  return nullptr;
}

void ulna_delegate_destroy(TfLiteDelegate* abi) {
  if (!abi) return;
  Delegate& delegate = *static_cast<Delegate*>(abi->data_);
  Update(delegate, [&] { delegate.destroyed = true; });
}

#pragma GCC visibility push(default)
extern "C" {

TfLiteDelegate* tflite_plugin_create_delegate(const char* const* keys, const char* const* values, size_t count,
                                              void (*report_error)(const char*)) {
  return ulna_delegate_create(keys, values, count, report_error);
}

void tflite_plugin_destroy_delegate(TfLiteDelegate* delegate) { ulna_delegate_destroy(delegate); }

}  // extern "C"
#pragma GCC visibility pop
