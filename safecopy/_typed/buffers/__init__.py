"""The typed buffers, on the host and on the device, and the copies and fills between them.

Each buffer is a shape and a dtype over a region of a `Storage`, which owns the memory.

Reading order: `storage`, `fields`, `layouts`, `base`, `copies`, `fills`; then `host_accessible`,
`comparisons` and `device_accessible`, and the classes in `host`, `device`, `managed` and `pitched`;
then `pool_blocks`, `pools`, `device_pools`, `results`, `requests`, `future_waits`,
`cuda_array_interface`, `dlpack` and `dlpack_capsules`.
"""
