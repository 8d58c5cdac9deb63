constant int TABLE[8] = { 1, 2, 3, 4, 5, 6, 7, 8 };

TEST {
    local int values[32];
    local atomic_int count;
    local int greatest;
    int id = get_local_id(0), size = get_local_size(0);
    CHECK(get_work_dim() == 1 && get_local_size(1 + zero) == 1 && get_global_id(7) == 0);
    CHECK(get_local_linear_id() == id && get_group_id(0) * size + id == get_global_linear_id());
    if (id == 0) atomic_init(&count, 0), greatest = -1;
    wait_group_events(1, (event_t[]){ async_work_group_copy(values, TABLE, 8, 0) });
    CHECK(values[id % 8] == id % 8 + 1);

    atomic_fetch_add_explicit(&count, 2, memory_order_relaxed, memory_scope_work_group);
    atomic_max(&greatest, id);
    work_group_barrier(CLK_LOCAL_MEM_FENCE);
    CHECK(atomic_load(&count) == 2 * size && greatest == size - 1);
    int expected = -1;
    CHECK(!atomic_compare_exchange_strong(&count, &expected, 0) && expected == 2 * size);
}
