/// With its `override` feature it also serves librdkafka, which allocates for every record.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    // Freed memory goes back after four times this many milliseconds. The default keeps a burst's buffers for too long.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 50);
    runbound::cli::main()
}
