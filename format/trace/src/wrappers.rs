//! The PyTorch modules that only wrap another. The report leaves them out of a layer's path, and the library must
//! write paths the same way to choose the launches that `--layer` measures.

/// Each wrapper's class, and the attribute that holds the wrapped module.
pub const MODULE_WRAPPERS: [(&str, &str); 5] = [
    ("DistributedDataParallel", "module"),
    ("DataParallel", "module"),
    ("OptimizedModule", "_orig_mod"),
    // FSDP2 gives the module that it shards a new class, with this prefix.
    ("FSDPOptimizedModule", "_orig_mod"),
    ("FullyShardedDataParallel", "_fsdp_wrapped_module"),
];
