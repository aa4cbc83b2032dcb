//! What every rule may rely on: the settings, the time, and a way to ask.
//!
//! The rules are written as `async` functions only so that the compiler keeps their place between
//! two steps. There is no executor: nothing but a question of this file ever suspends them, and
//! nothing but [`Engine::step`] resumes them.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{self, Poll, Waker};
use std::time::Duration;

use super::action::{
    EngineStep, Input, News, Next, Note, Now, Order, Reply, SinkQuestion, SourceQuestion, Wait,
};
use super::encode_job::Encoded;
use super::settings::{Ended, RunSettings};
use crate::config::Pipeline;
use crate::model::{Fault, Warning};

/// A state machine that gives a `T` in the end.
pub(crate) struct Engine<'a, T> {
    cx: Rc<Context>,
    rules: Pin<Box<dyn Future<Output = T> + 'a>>,
}

impl<'a, T> Engine<'a, T> {
    pub(super) fn new(
        settings: &Rc<RunSettings>,
        rules: impl AsyncFnOnce(&Context) -> T + 'a,
    ) -> Self {
        let (now, is_stopped, threads, input, orders, pending) = Default::default();
        let settings = Rc::clone(settings);
        let cx = Rc::new(Context { settings, now, is_stopped, threads, input, orders, pending });
        Self { cx: Rc::clone(&cx), rules: Box::pin(async move { rules(&cx).await }) }
    }

    /// Tells it how many threads the pool has, before its first step.
    pub(crate) fn set_threads(&mut self, threads: usize) {
        self.cx.threads.set(threads);
    }

    /// Has the run end as soon as it can do so cleanly.
    pub(crate) fn stop(&mut self) {
        self.cx.is_stopped.set(true);
    }

    /// `input` must be what the last step's [`Next`] has asked for.
    pub(crate) fn step(&mut self, input: Input, now: Now) -> EngineStep<T> {
        self.cx.now.set(now);
        self.cx.input.set(Some(input));
        let polled = self.rules.as_mut().poll(&mut task::Context::from_waker(Waker::noop()));
        let next = match (polled, self.cx.pending.take()) {
            (Poll::Ready(outcome), _) => Next::End(outcome),
            (_, Some(Asked::Source(question))) => Next::Source(question),
            (_, Some(Asked::Sink(question))) => Next::Sink(question),
            (_, Some(Asked::Wait(wait))) => Next::Wait(wait),
            (_, Some(Asked::Encoded)) => Next::Encoded(Reply(PhantomData)),
            (_, None) => unreachable!("only a question suspends the rules"),
        };
        EngineStep { orders: self.cx.orders.take(), next }
    }
}

#[expect(clippy::large_enum_variant, reason = "a step has few, and a box would cost more")]
enum Asked {
    Source(SourceQuestion),
    Sink(SinkQuestion),
    Wait(Wait),
    Encoded,
}

pub(super) struct Context {
    pub settings: Rc<RunSettings>,
    now: Cell<Now>,
    is_stopped: Cell<bool>,
    threads: Cell<usize>,
    input: Cell<Option<Input>>,
    orders: RefCell<Vec<Order>>,
    pending: Cell<Option<Asked>>,
}

impl Context {
    pub(super) fn config(&self) -> &Pipeline {
        &self.settings.config
    }

    pub(super) fn now(&self) -> Duration {
        self.now.get().elapsed
    }

    /// Since 1970.
    pub(super) fn wall_time(&self) -> Duration {
        self.now.get().wall
    }

    /// Of the pool.
    pub(super) fn threads(&self) -> usize {
        self.threads.get()
    }

    /// The end that comes from outside the stream, if it has come.
    pub(super) fn interruption(&self) -> Option<Ended> {
        self.settings.interruption(self.is_stopped.get(), self.now())
    }

    pub(super) fn order(&self, order: Order) {
        self.orders.borrow_mut().push(order);
    }

    pub(super) fn note(&self, note: Note) {
        self.order(Order::Note(note));
    }

    pub(super) fn warn(&self, kind: Warning, subject: impl ToString, count: u64, fault: Fault) {
        self.note(Note::Warning { kind, subject: subject.to_string(), count: Some(count), fault });
    }

    /// For what any event may give. It is explained only once in a step.
    pub(super) fn warn_often(
        &self,
        kind: Warning,
        subject: &str,
        count: u64,
        explain: impl FnOnce() -> Fault,
    ) {
        for order in self.orders.borrow_mut().iter_mut().rev() {
            if let Order::Note(Note::Warning {
                kind: its_kind,
                subject: its_subject,
                count: Some(sum),
                ..
            }) = order
                && (*its_kind, its_subject.as_str()) == (kind, subject)
            {
                return *sum += count;
            }
        }
        self.warn(kind, subject, count, explain());
    }

    pub(super) fn warn_once(&self, kind: Warning, subject: impl ToString, fault: Fault) {
        self.note(Note::Warning { kind, subject: subject.to_string(), count: None, fault });
    }

    pub(super) async fn source<T: 'static>(
        &self,
        question: impl FnOnce(Reply<T>) -> SourceQuestion,
    ) -> Result<T, Fault> {
        self.pending.set(Some(Asked::Source(question(Reply(PhantomData)))));
        answer_in(self.next_input().await)
    }

    pub(super) async fn sink<T: 'static>(
        &self,
        question: impl FnOnce(Reply<T>) -> SinkQuestion,
    ) -> Result<T, Fault> {
        self.pending.set(Some(Asked::Sink(question(Reply(PhantomData)))));
        answer_in(self.next_input().await)
    }

    pub(super) async fn encoded(&self) -> Result<Encoded, Fault> {
        self.pending.set(Some(Asked::Encoded));
        answer_in(self.next_input().await)
    }

    pub(super) async fn wait(&self, wait: Wait) -> News {
        self.pending.set(Some(Asked::Wait(wait)));
        let Input::News(news) = self.next_input().await else {
            unreachable!("a wait ends with news")
        };
        news
    }

    async fn next_input(&self) -> Input {
        self.input.take();
        poll_fn(|_| self.input.take().map_or(Poll::Pending, Poll::Ready)).await
    }
}

fn answer_in<T: 'static>(input: Input) -> Result<T, Fault> {
    let Input::Answer(answer) = input else { unreachable!("a question gets an answer") };
    *answer.0.downcast().expect("only the question's own reply makes its answer")
}
