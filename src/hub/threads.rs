//! Starts and stops the threads that move a hub's work along.

use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::watch;

use super::children::{Unstarted, span_of};
use super::courier::{self, Asker, Order};
use super::error::{HubError, Result};
use super::plan::Plan;
use super::routing::ChildId;
use super::settings::{ChildSettings, HubSettings};
use super::store::{Store, lock};
use super::{Core, aggregation, sorter, spooler, upkeep};
use crate::tracking::{Shipper, source_name};

/// How long a caller waits for couriers, and so for children that are asked how they are doing.
const ORDER_TIME: Duration = Duration::from_secs(5);

pub(super) struct Running {
    pub core: Arc<Core>,
    pub cancels: watch::Sender<()>,
    couriers: Vec<(ChildId, UnboundedSender<Order>)>,
    is_stopping: watch::Sender<bool>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    /// It stops last, since the others make events until they have.
    spooler: Mutex<Option<(watch::Sender<bool>, JoinHandle<()>)>>,
}

impl Running {
    pub fn start(settings: &HubSettings) -> Result<Self> {
        let core = Arc::new(open(settings)?);
        let mut running = Self {
            core: core.clone(),
            cancels: Default::default(),
            couriers: Vec::new(),
            is_stopping: Default::default(),
            threads: Mutex::default(),
            spooler: Mutex::default(),
        };
        let cancels = running.cancels.subscribe();
        let history = settings.hub.history.0;
        running.spawn_until_stopped("sorter", move |core| Box::pin(sorter::run(core, cancels)))?;
        running.spawn_until_stopped("upkeep", move |core| Box::pin(upkeep::run(core, history)))?;
        if core.plan.rules.is_some() {
            running.spawn_until_stopped("aggregate", |core| Box::pin(aggregation::run(core)))?;
        }
        for (place, child) in core.children.iter().enumerate() {
            let (courier, orders) = unbounded_channel();
            running.couriers.push((child.id, courier));
            span_of(&child.name).in_scope(|| {
                running.spawn("courier", move |core| {
                    Box::pin(courier::run(core, &core.children[place], orders))
                })
            })?;
        }
        if let Some(shipper) = core.shipper.clone() {
            let (stop, is_stopping) = watch::channel(false);
            let thread = running.thread("spooler", move |core| {
                Box::pin(async move { spooler::run(core, &shipper, is_stopping).await })
            })?;
            *lock(&running.spooler) = Some((stop, thread));
        }
        Ok(running)
    }

    fn spawn(
        &self,
        name: &str,
        work: impl FnOnce(&Core) -> LocalBoxFuture<'_, ()> + Send + 'static,
    ) -> Result<()> {
        self.thread(name, work).map(|thread| lock(&self.threads).push(thread))
    }

    fn thread(
        &self,
        name: &str,
        work: impl FnOnce(&Core) -> LocalBoxFuture<'_, ()> + Send + 'static,
    ) -> Result<JoinHandle<()>> {
        let core = self.core.clone();
        let span = tracing::Span::current();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let builder = thread::Builder::new().name(format!("hub-{name}"));
        let thread = builder.stack_size(crate::jq::STACK_BYTES).spawn(move || {
            span.in_scope(|| runtime.block_on(work(&core)));
            // A name look-up that hangs must not hold up a stop.
            runtime.shutdown_background();
        })?;
        Ok(thread)
    }

    fn spawn_until_stopped(
        &self,
        name: &str,
        work: impl FnOnce(&Core) -> LocalBoxFuture<'_, ()> + Send + 'static,
    ) -> Result<()> {
        let mut is_stopping = self.is_stopping.subscribe();
        self.spawn(name, move |core| {
            Box::pin(async move {
                tokio::select! {
                    () = work(core) => {}
                    _ = is_stopping.wait_for(|&is_stopping| is_stopping) => {}
                }
            })
        })
    }

    /// Gives each courier the order, if there is one for it, and waits until they are carried out.
    pub fn order(&self, mut order_for: impl FnMut(ChildId, Asker) -> Option<Order>) {
        let (asker, done) = mpsc::channel();
        for (child, courier) in &self.couriers {
            if let Some(order) = order_for(*child, asker.clone()) {
                let _ = courier.send(order);
            }
        }
        drop(asker);
        let _ = done.recv_timeout(ORDER_TIME);
    }

    /// No thread ends by itself, unless it has panicked.
    pub fn check(&self) -> Result<()> {
        if *self.is_stopping.borrow() {
            return Err(HubError::Stopped);
        }
        match lock(&self.threads).iter().find(|thread| thread.is_finished()) {
            Some(dead) => Err(HubError::Storage(format!(
                "the thread {} has crashed; restart the hub",
                dead.thread().name().unwrap_or_default()
            ))),
            None => Ok(()),
        }
    }

    pub fn stop(&self) {
        self.is_stopping.send_replace(true);
        self.couriers.iter().for_each(|(_, courier)| drop(courier.send(Order::Stop)));
        // A panic has been printed already.
        lock(&self.threads).drain(..).for_each(|thread| drop(thread.join()));
        self.core.children.iter().for_each(|child| child.pool.shut_down());
        if let Some(transform) = &self.core.transform {
            transform.shut_down();
        }
        if let Some((stop, thread)) = lock(&self.spooler).take()
            && let Some(shipper) = &self.core.shipper
        {
            stop.send_replace(true);
            let _ = thread.join();
            if let Err(left) = shipper.close() {
                tracing::warn!(event = "tracking_left", "{left}, or start the hub again");
            }
        }
        self.core.store.close();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Settings that are wrong in themselves leave no trace on disk.
fn open(settings: &HubSettings) -> Result<Core> {
    let rules = Plan::check(settings).map_err(HubError::Settings)?;
    let child = |child: &ChildSettings| {
        Unstarted::child(child, &settings.hub)
            .map_err(|why| HubError::Settings(format!("child `{}`: {why}", child.name)))
    };
    let children: Vec<_> = settings.children.iter().map(child).collect::<Result<_>>()?;
    let transform =
        settings.transform.as_ref().map(|servers| Unstarted::transform(servers, &settings.hub));
    let transform =
        transform.transpose().map_err(|why| HubError::Settings(format!("[transform]: {why}")))?;
    let store = Store::open(&settings.hub.data_dir)?;
    let usual_spool = settings.hub.data_dir.join("spool");
    let shipper =
        Shipper::start(&settings.tracking, source_name("hub", settings.address), &usual_spool)
            .map_err(HubError::Settings)?;
    let own = settings.clone();
    let plan = Arc::new(store.write_blocking(move |change| Plan::adopt(change, &own, rules))?);
    let children = children.into_iter().zip(&plan.routing.children).zip(&settings.children);
    Ok(Core {
        shipper,
        children: children
            .map(|((child, &id), settings)| child.start_child(id, settings))
            .collect::<Result<_>>()?,
        transform: transform.map(Unstarted::start_transform).transpose()?,
        polling: settings.hub.polling,
        polls_by_default: settings.hub.poll_children,
        queue_limit: settings.hub.queue_limit.0,
        store,
        plan,
    })
}
